"""One run gives one answer, however it was stored."""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from engines.logs.diagnosis import log_tail
from tests.support import DATA, finished, iteration_line, moetui, moetui_json

STEPS = "".join(map(iteration_line, range(1, 5)))
OOM = "torch.OutOfMemoryError: CUDA out of memory.\n"
LOST = "RuntimeError: Connection closed by peer\n"
SET_UP = 'Traceback (most recent call last):\n  File "a", line 1, in <module>\nKeyError: x\n'
EVENTS = DATA / "logs/tensorboard"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(gzip.compress(text.encode()) if path.endswith(".gz") else text.encode())


def answer(*words, **options):
    found = moetui_json("report", *words, status=1, **options)
    failure = found["failure"]
    return (
        len(found["iterations"]),
        failure["kind"],
        failure["rank"],
        failure["line"],
        failure["file"],
    )


def test_gzip_and_standard_input():
    text = f"{STEPS}[rank3]: {OOM}"
    write("x.log.gz", text)
    assert answer("x.log.gz") == (4, "gpu_oom", 3, 5, str(Path("x.log.gz").resolve()))
    assert answer("-", stdin=None, input=text) == (4, "gpu_oom", 3, 5, "-")
    assert moetui("logs", "x.log.gz").stdout == text
    with Path("x.log.gz").open() as packed:
        assert moetui("logs", "-", stdin=packed).stdout == text
    assert moetui("logs", "-", "--follow", stdin=None, input=text).stdout == text


def test_a_gzip_that_is_cut_short_is_refused():
    Path("x.gz").write_bytes(gzip.compress(STEPS.encode())[:-20])
    assert "cut short" in moetui("report", "x.gz", status=2).stderr


@pytest.mark.parametrize(
    "pair",
    [("x.out", "x.err"), ("x.out.gz", "x.err"), ("x.o41", "x.e41"), ("stdout.log", "stderr.log")],
)
@pytest.mark.parametrize("named", [0, 1])
def test_either_stream_stands_for_both(pair, named):
    write(pair[0], STEPS)
    write(pair[1], f"{SET_UP} 3: [rank3]: {OOM}")
    assert answer(pair[named]) == (4, "gpu_oom", 3, 4, str(Path(pair[1]).resolve()))
    assert moetui("logs", pair[named], "--regex", "iteration +4/|CUDA").stdout.count("\n") == 2


def test_one_stream_tells_the_host_and_the_other_the_error():
    write("x.out", "n2:5:6 [1] NCCL INFO comm 0x1 rank 3 nranks 8 - Init COMPLETE\n" + STEPS)
    write("x.err", f"[rank3]: {OOM}")
    assert moetui_json("report", "x.out", status=1)["failure"]["host"] == "n2"


@pytest.mark.parametrize(("last", "idle_s", "status"), [(100, 0, 0), (5, 600, 0), (5, 0, 1)])
def test_an_error_that_training_outlived_in_the_other_stream(last, idle_s, status):
    write("x.out", STEPS + iteration_line(last))
    write("x.err", SET_UP)
    os.utime("x.err", (Path("x.out").stat().st_mtime - idle_s,) * 2)
    assert bool(moetui_json("report", "x.err", status=status)["failure"]) == bool(status)


@pytest.mark.parametrize("named", ["logs", "logs/none_ab"])
@pytest.mark.parametrize("ranks", [3, 12])
def test_torchruns_folder(named, ranks):
    last = ranks - 1
    write(f"logs/none_ab/attempt_9/{last}/stdout.log", STEPS)
    write("logs/none_ab/attempt_9/0/stderr.log", "KeyError: an earlier attempt's\n")
    for rank in range(ranks):
        write(f"logs/none_ab/attempt_10/{rank}/stdout.log", iteration_line(5) * (rank == last))
        write(f"logs/none_ab/attempt_10/{rank}/stderr.log", "a\n" + (OOM if rank == 1 else LOST))
    file = Path("logs/none_ab/attempt_10/1/stderr.log").resolve()
    assert answer(named) == (5, "gpu_oom", 1, 2, str(file))


def test_of_torchruns_folders_the_latest_runs_nodes_count():
    for node, said in (("old", "KeyError: x\n"), ("a", STEPS + LOST), ("b", f"[rank9]: {OOM}")):
        write(f"logs/none_{node}/attempt_0/1/stderr.log", said)
    for path in Path("logs/none_old").rglob("*"):
        os.utime(path, (1000, 1000))
    assert answer("logs")[:3] == (4, "gpu_oom", 9)


@pytest.mark.slow
def test_a_folder_that_torchrun_wrote():
    Path("t.py").write_text(
        "import os, time\n"
        "first = 1 + 2 * int(os.environ['TORCHELASTIC_RESTART_COUNT'])\n"
        "if os.environ['RANK'] == '0': time.sleep(300)\n"
        "for step in (first, first + 1): print(f'step {step} loss 2.5')\n"
        "raise KeyError(first)\n"
    )
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", *options]
    subprocess.run([*torchrun, "--log-dir=logs", "-r3", "t.py"], capture_output=True, check=False)
    found = moetui_json("report", "logs", status=1)
    assert [row["iteration"] for row in found["iterations"]] == [1, 2, 3, 4]
    assert (found["failure"]["text"], found["failure"]["rank"]) == ("KeyError: 3", 1)


@pytest.mark.parametrize("named", [EVENTS, *EVENTS.iterdir()], ids=["folder", "file"])
def test_tensorboards_events(named):
    """torch's SummaryWriter wrote them, with Megatron's tags, a text and a histogram."""
    found = moetui_json("report", named)
    steps = [(row["iteration"], row["loss"], row["step_s"]) for row in found["iterations"]]
    assert steps == [(1, 4.1, 2), (2, 3.1, 2), (300, 2.1, 2)]
    assert found["validation"] == [{"iteration": 300, "loss": 2.75}]


def test_events_are_read_as_they_arrive():
    (source,) = EVENTS.iterdir()
    data, counts = source.read_bytes(), []
    for end in range(0, len(data) + 40, 40):
        Path(source.name).write_bytes(data[:end])
        counts.append(len(moetui_json("report", ".")["iterations"]))
    assert counts == sorted(counts)
    assert set(counts) == {0, 1, 2, 3}


def test_a_folder_of_several_runs_or_of_none_is_refused():
    assert "no logs of torchrun's" in moetui("logs", ".", status=2).stderr
    for name in "ab":
        shutil.copytree(EVENTS, name)
    assert "2 runs: name one of them, such as a, b" in moetui("report", ".", status=2).stderr


@pytest.mark.parametrize(
    "prefix",
    [
        "(Worker_TP{}_EP0 pid=5) ",
        "(Policy[rank={}] pid=5, ip=192.0.2.1) ",
        "(Actor pid=5) [rank{}]: ",
        "trainer-1  | [rank{}]: ",
        "[pod/a-0/torch] {}: ",
    ],
)
def test_filters_see_through_a_prefix(prefix):
    lines = ["ready", *SET_UP.splitlines()]
    write("x.log", "".join(f"{prefix.format(n)}{line}\n" for line in lines for n in (1, 12)))
    shown = moetui("logs", "x.log", "--rank", "1", "--severity", "error").stdout
    assert shown.splitlines() == [prefix.format(1) + line for line in lines[1:]]


def test_a_secret_that_the_job_inherited_stays_hidden_from_a_later_shell(monkeypatch):
    secret = "0123456789abcdef" * 2 + "01234567"
    monkeypatch.setenv("WANDB_API_KEY", secret)
    job = finished('echo "KeyError: $WANDB_API_KEY"; exit 1')
    monkeypatch.delenv("WANDB_API_KEY")
    for said in (moetui("logs", job.id).stdout, moetui("report", job.id, status=1).stdout):
        assert "KeyError: " in said
        assert secret not in said
    assert moetui("logs", job.id, "--find", secret[:20]).stdout == ""


def test_a_large_logs_cause_comes_before_its_figures(monkeypatch):
    monkeypatch.setattr(log_tail, "WORTH_A_LOOK", 0)
    write("x.log", f"{STEPS}[rank3]: {OOM}")
    said = moetui("report", "x.log", status=1).stdout
    assert said.startswith("Failure: GPU OOM, rank 3, near the end\n")
    assert "Where: GPU OOM, rank 3, line 5\n" in said
    assert said.count("out of memory") == 1


@pytest.mark.parametrize("name", ["{}.log", "train_{}.txt", "job-41.{}", "std{}"])
def test_streams_are_paired_by_their_names(name):
    Path(name.format("out")).write_text(iteration_line(1))
    Path(name.format("err")).write_text("MemoryError\n")
    failure = moetui_json("report", name.format("out"), status=1)["failure"]
    assert Path(failure["file"]).name == name.format("err")
