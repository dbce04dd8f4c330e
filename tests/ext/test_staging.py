import os
import re
import subprocess
import sys
import textwrap
import time
import tomllib
from pathlib import Path

import pytest

from tests.support import eventually

prefetch = pytest.importorskip("moetui_prefetch")
mx = pytest.importorskip("mlx.core")
take = prefetch.prefetch_staging_take
either_way = pytest.mark.parametrize("parallel", [False, True])


def zeros(rows, stride=8192):
    return mx.zeros((rows, stride), mx.uint8)


def ids(*experts):
    return mx.array(experts, mx.uint32)


def stage(staging, experts, layer, blob, gen=1, resident=(), cap=None, parallel=False, **options):
    cap = staging.shape[0] if cap is None else cap
    place = (layer, gen, blob.path, blob.stride)
    return prefetch.prefetch_into_staging(
        staging, experts, *place, resident, cap, parallel, **options
    )


def taken(layer):
    return eventually(lambda: take(layer))


def slow_zero():
    """Keeps the stream busy for a while."""
    square = mx.ones((160, 160))
    return (square @ square)[0, 0].astype(mx.uint32) - 160


def python(code, *words):
    head = "import sys, mlx.core as mx, moetui_prefetch as p\n"
    command = [sys.executable, "-c", head + textwrap.dedent(code), *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@either_way
@pytest.mark.parametrize("page_cache", ["keep", "drop", "bypass"])
@pytest.mark.parametrize("stride", [8192, 1001, 1_300_003])
def test_it_skips_resident_and_repeated_experts_up_to_cap(
    make_blob, layer, parallel, page_cache, stride
):
    prefetch.staging_configure(page_cache=page_cache)
    blob = make_blob("blob", stride)
    for staging in (zeros(4, stride), prefetch.staging_array(4, stride)):
        mx.eval(stage(staging, ids(11, 5, 11, 0, 3, 2), layer, blob, 7, [5], 3, parallel))
        assert (record := taken(layer)) == [7, 11, 0, 0, 1, 3, 2]
        assert blob.is_in(staging, record)
        assert not staging[3].any()
        assert take(layer) == []


def test_nothing_happens_until_it_is_evaluated(blob, layer):
    ticket = stage(zeros(1), ids(1), layer, blob)
    assert take(layer) == []
    assert ticket.tolist() == [0]
    assert take(layer) == [1, 1, 0]


@either_way
def test_ids_are_read_only_once_they_are_computed(blob, layer, parallel):
    staging = zeros(2)
    for gen in range(100):
        first = gen % 11
        mx.eval(stage(staging, ids(first, 11) + slow_zero(), layer, blob, gen, parallel=parallel))
        while not (record := take(layer)):
            pass
        assert record == [gen, first, 0, 11, 1]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ids(*range(8))[::2], [0, 2, 4, 6]),
        (lambda: ids(*range(8))[::-2], [7, 5, 3, 1]),
        (lambda: ids(*range(8)).reshape(2, 4)[:, :2], [0, 1, 4, 5]),
        (lambda: ids(*range(4)).reshape(2, 2).T, [0, 2, 1, 3]),
        (lambda: mx.broadcast_to(ids(3), (50_000,)), [3]),
        (lambda: mx.array(3), [3]),
        (lambda: mx.array([]), []),
    ],
)
def test_ids_count_in_row_major_order_whatever_their_strides(blob, layer, make, expected):
    mx.eval(stage(zeros(4), make(), layer, blob))
    assert take(layer)[1::2] == expected


def test_chosen_rows_are_filled_and_no_others(blob, layer):
    staging = zeros(5)
    mx.eval(stage(staging, ids(1, 2, 3), layer, blob, cap=2, rows=[4, 1, 0]))
    assert (record := take(layer)) == [1, 1, 4, 2, 1]
    assert blob.is_in(staging, record)
    assert staging.any(axis=1).tolist() == [False, True, False, False, True]


def test_a_view_of_a_larger_array_is_all_that_is_written(blob, layer):
    whole = zeros(4)
    mx.eval(stage(whole[1:3], ids(*range(9)), layer, blob))
    assert take(layer) == [1, 0, 0, 1, 1]
    assert whole.any(axis=1).tolist() == [False, True, True, False]


@either_way
def test_an_older_generation_overwrites_neither_record_nor_rows(blob, layer, parallel):
    staging = zeros(1)
    older, oldest = (stage(staging, ids(g), layer, blob, g, parallel=parallel) for g in (2, 1))
    mx.eval(stage(staging, ids(3), layer, blob, 3, parallel=parallel))
    mx.eval(older)
    assert (record := taken(layer)) == [3, 3, 0]
    mx.eval(oldest)
    assert take(layer) == []
    assert blob.is_in(staging, record)
    mx.eval(stage(staging, ids(0), layer, blob, 0))  # a new run counts from the start
    assert take(layer) == [0, 0, 0]


def test_rows_are_not_reused_while_an_earlier_read_writes_them(make_blob, layer):
    blob = make_blob("blob", 2 << 20)
    staging = zeros(3, blob.stride)
    for gen in range(40):
        experts = [(gen + n) % 12 for n in range(3)]
        mx.eval(stage(staging, ids(*experts), layer, blob, gen, parallel=True))
        if gen % 4 == 3:
            assert (record := taken(layer))[0] == gen
            assert blob.is_in(staging, record)


def test_a_record_never_names_a_row_that_another_layer_has_taken(blob, layer):
    staging = zeros(2)
    mx.eval(stage(staging, ids(1, 2), layer, blob))
    mx.eval(stage(staging, ids(3), layer + 1, blob))
    assert (take(layer), take(layer + 1)) == ([1, 2, 1], [1, 3, 0])


def test_work_that_is_already_queued_still_sees_the_old_rows(blob, layer):
    staging = zeros(1)
    mx.eval(stage(staging, ids(1), layer, blob))
    mx.async_eval(copy := staging + slow_zero().astype(mx.uint8))
    mx.eval(stage(staging, ids(2), layer, blob, 2, parallel=True))
    assert bytes(copy) == blob.expert(1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"expert_ids": mx.array([1.0])}, ValueError, "uint32 or int32, not float32"),
        ({"expert_ids": mx.array([1], mx.int64)}, ValueError, "not int64"),
        ({"expert_ids": mx.array([1], mx.uint8)}, ValueError, "not uint8"),
        ({"staging": mx.zeros((2, 8192))}, ValueError, "uint8, not float32"),
        ({"staging": zeros(2, 8191)}, ValueError, r"shape is \(2,8191\) and stride is 8192"),
        ({"staging": zeros(4, 4096)}, ValueError, "shape"),
        ({"staging": zeros(8192, 2).T}, ValueError, "contiguous"),
        ({"staging": zeros(4)[::2]}, ValueError, "contiguous"),
        ({"staging": mx.broadcast_to(zeros(1), (2, 8192))}, ValueError, "contiguous"),
        ({"cap": 3}, ValueError, "cap is 3, but there are only 2"),
        ({"cap": -1}, ValueError, "cap must be 0 or more"),
        ({"stride": 0}, ValueError, "stride must be positive"),
        ({"stride": -8192}, ValueError, "stride must be positive"),
        ({"layer": -1}, ValueError, "layer"),
        ({"rows": [0, 2]}, ValueError, "row 2 is out of range"),
        ({"rows": [1, 1]}, ValueError, "twice"),
        ({"resident": ["1"]}, TypeError, "resident must hold integers"),
        ({"path": "no such.blob"}, FileNotFoundError, "no such.blob"),
        ({"path": ""}, FileNotFoundError, "No such file"),
        ({"path": "."}, IsADirectoryError, "directory"),
        ({"path": "/dev/null"}, ValueError, "not a regular file"),
        ({"path": "a\0b"}, ValueError, "NUL"),
        ({"path": 3}, TypeError, "PathLike"),
    ],
)
def test_a_wrong_argument_is_named(blob, layer, change, error, message):
    arguments = {"staging": zeros(2), "expert_ids": ids(1), "layer": layer, "gen": 0}
    arguments |= {"path": blob.path, "stride": 8192, "resident": [], "cap": 2, "parallel": True}
    with pytest.raises(error, match=message):
        mx.eval(prefetch.prefetch_into_staging(**arguments | change))
    assert take(layer) == []


@either_way
@pytest.mark.parametrize("bad", [ids(1, 12), ids(1, 2**32 - 1), mx.array([1, -1])])
def test_a_bad_id_is_raised_by_that_layers_next_take(blob, layer, parallel, bad):
    mx.eval(stage(zeros(2), bad, layer, blob, parallel=parallel))
    assert take(layer + 1) == []
    with pytest.raises(ValueError, match=f"id {bad[1].item()} is out of range.*holds 12 experts"):
        take(layer)
    assert take(layer) == []
    mx.eval(stage(zeros(2), ids(1), layer, blob))
    assert take(layer) == [1, 1, 0]


@either_way
def test_a_short_file_is_named(blob, layer, parallel):
    ticket = stage(zeros(1), ids(11), layer, blob, parallel=parallel)
    os.truncate(blob.path, len(blob.content) - 1)
    mx.eval(ticket)
    with pytest.raises(ValueError, match=r"layer00\.blob is too short: it holds 8191 of"):
        take(layer)


def test_a_path_need_not_be_utf_8(make_blob, layer):
    blob = make_blob(os.fsdecode(b"caf\xe9.blob"))
    mx.eval(stage(zeros(1), ids(99), layer, blob))
    with pytest.raises(ValueError, match="out of range"):
        take(layer)


def test_offsets_and_strides_beyond_2_gib(tmp_path, layer):
    path, stride = tmp_path / "sparse.blob", 2**31 + 4096
    with path.open("wb") as file:
        file.seek(2 * stride - 4)
        file.write(b"last")
    staging = zeros(1)
    mx.eval(prefetch.prefetch_into_staging(staging, ids(2**19), layer, 0, path, 8192, [], 1, False))
    assert take(layer) == [0, 2**19, 0]
    assert bytes(staging)[-4:] == b"last"
    with pytest.raises(RuntimeError, match=f"holds 2 experts of {stride} bytes"):
        mx.eval(prefetch.prefetch_on_complete(ids(2), path, stride))


def test_a_file_is_opened_once_and_again_when_it_is_replaced(make_blob, blob, layer):
    def descriptors():
        links = Path("/proc/self/fd").iterdir()
        return [link.name for link in links if str(link.resolve()) == blob.path]

    staging = zeros(1)
    mx.eval(stage(staging, ids(1), layer, blob))
    assert len(first := descriptors()) == 1
    pending = [stage(staging, ids(1), layer, blob) for _ in range(20)]
    assert descriptors() == first
    mx.eval(pending)
    other = make_blob("other", seed=1)
    Path("other").replace(blob.path)
    mx.eval(stage(staging, ids(1), layer, blob))
    assert other.is_in(staging, take(layer))


def test_only_so_many_files_stay_open(make_blob, layer):
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for number in range(300):
        mx.eval(stage(zeros(1, 8), ids(1), layer, make_blob(f"{number}", 8)))
    assert len(os.listdir("/proc/self/fd")) - before <= 128  # noqa: PTH208


def test_fetch_keeps_what_was_staged_and_reads_the_rest(blob, layer):
    staging = zeros(3)
    mx.eval(stage(staging, ids(1, 2, 3), layer, blob, 5))
    place = (layer, 5, blob.path, blob.stride)
    with pytest.raises(ValueError, match="3 experts must be read, but 2 staging rows are free"):
        prefetch.prefetch_staging_fetch(staging, [7, 2, 8, 9], *place, [])
    record = prefetch.prefetch_staging_fetch(staging, [7, 2, 8, 9, 7], *place, {8})
    assert record == [5, 2, 1, 7, 0, 9, 2]
    assert blob.is_in(staging, record)
    assert take(layer) == []


def test_a_callback_that_comes_after_its_fetch_writes_nothing(blob, layer):
    staging = zeros(1)
    late = stage(staging, ids(1), layer, blob, 5)
    record = prefetch.prefetch_staging_fetch(staging, [2], layer, 5, blob.path, blob.stride, [])
    mx.eval(late)
    assert blob.is_in(staging, record)
    assert take(layer) == []


def test_warming_reads_the_experts_and_only_if_asked_to(blob):
    with prefetch.Trace("trace") as trace:
        mx.eval(prefetch.prefetch_on_complete(ids(3), "", 0, False))
        mx.eval(prefetch.prefetch_on_complete(ids(4, 9, 4) + slow_zero(), blob.path, blob.stride))

        def warmed():
            with trace.step(0):
                lines = Path("trace").read_text().splitlines()
            return sorted(line.split(", ")[3] for line in lines if line.startswith('["warm"'))

        eventually(lambda: warmed() == ["4", "9"])
    with pytest.raises(FileNotFoundError):
        prefetch.prefetch_on_complete(ids(1), "missing", 8)


@pytest.mark.parametrize("page_cache", ["drop", "bypass"])
def test_the_page_cache_really_is_left_out(make_blob, layer, page_cache):
    blob = make_blob("blob", 1 << 20)
    with open(blob.path, "rb") as file:  # noqa: PTH123
        os.fsync(file.fileno())
    prefetch.staging_configure(page_cache=page_cache)

    def from_disk():
        return int(Path("/proc/self/io").read_text().split("read_bytes: ")[1].split()[0])

    before = from_disk()
    for _ in range(3):
        mx.eval(stage(zeros(2, blob.stride), ids(1, 2), layer, blob))
    if (read := from_disk() - before) == 0:
        pytest.skip("the temporary folder is not on a disk")
    assert read >= 6 << 20
    assert prefetch.staging_page_cache(blob.path) in (page_cache, "drop")


def test_the_probe_records_callbacks_on_the_cpu_on_the_monotonic_clock(blob, layer):
    mx.eval(stage(zeros(1), ids(1), layer, blob))
    prefetch.staging_hprof_enable(True)
    assert prefetch.staging_hprof_get() == []
    before = time.monotonic()
    mx.eval(stage(zeros(1), ids(1), layer, blob, 2**40))
    gen, fired_for, when = prefetch.staging_hprof_get()
    assert (gen, fired_for) == (2**40, layer)
    assert before < when < prefetch.staging_hprof_now() < time.monotonic()
    prefetch.staging_hprof_enable(False)
    mx.eval(stage(zeros(1), ids(1), layer, blob))
    assert prefetch.staging_hprof_get() == []


def test_the_probe_keeps_only_its_newest_events():
    prefetch.staging_hprof_enable(True)
    prefetch._native.fire_probe(300_000)
    assert prefetch.staging_hprof_get()[::3] == [*range(300_000 - 2**18, 300_000)]


@pytest.mark.parametrize("ending", ["pass", "raise SystemExit(0)", "del staging"])
def test_the_process_exits_cleanly_with_reads_in_flight(make_blob, ending):
    done = python(
        f"""
        for layer in range(30):
            staging = mx.zeros((8, 1 << 20), mx.uint8)
            experts, place = mx.arange(8), (layer, 0, sys.argv[1], 1 << 20, [], 8)
            mx.async_eval(p.prefetch_into_staging(staging, experts, *place, layer % 5 > 0))
            mx.async_eval(p.prefetch_on_complete(experts, sys.argv[1], 1 << 20))
        {ending}
        """,
        make_blob("blob", 1 << 20).path,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_settings_are_checked():
    for wrong in ({"readers": 0}, {"readers": 257}, {"page_cache": "off"}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            prefetch.staging_configure(**wrong)
    with pytest.raises(ValueError, match="rows and stride"):
        prefetch.staging_array(0, 8)


@pytest.mark.parametrize(("tokens", "outputs", "inputs"), [(1, 5, 64), (3, 7, 45), (0, 2, 8)])
def test_a_widened_product_is_that_of_float32(tokens, outputs, inputs):
    x = mx.random.normal((inputs, tokens), key=mx.random.key(1)).T
    weight = mx.random.normal((outputs, inputs), key=mx.random.key(2)).astype(mx.bfloat16)
    wanted = x @ weight.astype(mx.float32).T
    assert mx.allclose(prefetch.widened_matmul(x, weight), wanted, atol=1e-5)
    with pytest.raises(ValueError, match="x must be float32"):
        prefetch.widened_matmul(x[:, 1:], weight)
    with pytest.raises(ValueError, match="weight must be contiguous"):
        mx.eval(prefetch.widened_matmul(x[:, 1:], weight[:, 1:]))


def test_the_stubs_name_every_function_and_one_mlx_is_pinned():
    root = Path(__file__).parents[2]
    stubs = (root / "ext/moetui_prefetch/_native.pyi").read_text().splitlines()
    declared = {found[1] for line in stubs if (found := re.match(r"(?:def|class) (\w+)", line))}
    assert declared == {name for name in dir(prefetch._native) if not name.startswith("_")}
    project = tomllib.loads((root / "ext/pyproject.toml").read_text())
    wanted = [*project["build-system"]["requires"], *project["project"]["dependencies"]]
    pins = {line.split("==")[1].split(";")[0] for line in wanted if re.match(r"mlx[=[]", line)}
    assert pins == {prefetch._BUILT_FOR}


@pytest.mark.parametrize("page_cache", ["keep", "bypass"])
def test_scattered_experts_are_gathered_from_odd_places(make_blob, layer, page_cache):
    prefetch.staging_configure(page_cache=page_cache)
    first, second = make_blob("a", 1 << 17), make_blob("b", 1 << 17, seed=1)
    size, stride = 700_001, 1 << 20  # more than a piece
    scattered = prefetch.Scattered(
        [[("a", 3 + e, size, 0), (Path("b"), 4096 * e + 9, 50, size + 63)] for e in range(3)]
    )
    staging = prefetch.staging_array(2, stride)
    place = layer, 1, scattered, stride, ()
    mx.eval(prefetch.prefetch_into_staging(staging, ids(2), *place, 1, True))
    _, *pairs = prefetch.prefetch_staging_fetch(staging, [1, 2], *place)
    assert sorted(pairs[::2]) == [1, 2]
    for e, row in zip(pairs[::2], pairs[1::2], strict=True):
        wanted = first.content[3 + e :][:size] + bytes(63) + second.content[4096 * e + 9 :][:50]
        assert bytes(staging[row]) == wanted.ljust(stride, b"\0")
    with pytest.raises(ValueError, match="expert id 3 is out of range"):
        prefetch.prefetch_staging_fetch(staging, [3], *place)
    with pytest.raises(ValueError, match="but stride is 8192"):
        prefetch.prefetch_staging_fetch(zeros(1), [0], layer, 2, scattered, 8192, ())
    with pytest.raises(ValueError, match="past the end"):
        prefetch.Scattered([[("a", len(first.content) - 1, 2, 0)]])
