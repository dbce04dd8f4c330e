import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.prefetch import chrome, lanes, trace_file
from engines.prefetch.trace_file import TraceFile
from tests.prefetching import MIB, TRACE, hprof, write_lines


def rows(lines):
    return TraceFile(write_lines("trace", lines)).read_whole().rows()


def test_a_trace_adds_up():
    demand, ahead = rows(TRACE)
    assert demand == pytest.approx(
        {"mode": "demand", "step_s": 1, "stall_s": 0.5, "hit_rate": 0.25, "steps": 1}
        | {"recall": None, "cached": 1, "staged": 0, "unpredicted": 3, "late": 0, "evicted": 0}
        | {"bytes_read": 12 * MIB, "bytes_wasted": 0, "bytes_per_s": 12 * MIB / 0.5}
        | {"spread": None, "verdict": None, "tokens_per_s": None, "peak_gib": None, "text": None}
    )
    assert ahead == pytest.approx(
        {"mode": "prefetch", "step_s": 0.5, "stall_s": 0.05, "hit_rate": 0.5, "steps": 1}
        | {"recall": 0.75, "cached": 1, "staged": 1, "unpredicted": 0, "late": 1, "evicted": 1}
        | {"bytes_read": 10 * MIB, "bytes_wasted": 2 * MIB, "bytes_per_s": 10 * MIB / 0.25}
        | {"spread": 0.7, "verdict": "spread", "tokens_per_s": None, "peak_gib": None, "text": None}
    )


def test_a_read_that_outlasts_its_step_counts_for_that_steps_mode():
    later = [["step", 2, "demand", 11.5, 12], ["wasted", 1, 1, 5, 11.45, 11.6, MIB]]
    assert [row["bytes_wasted"] for row in rows([*TRACE, *later])] == [0, 3 * MIB]


@pytest.mark.parametrize(
    "gen_of", [lambda step, _: step, lambda step, layer: step * 8 + layer, lambda *_: 0]
)
@pytest.mark.parametrize(
    ("spread", "verdict"), [(0.9, "spread"), (0.4, "mixed"), (0.05, "bunched")]
)
def test_hprof_gets_its_verdict_whatever_gen_counts(gen_of, spread, verdict):
    (row,) = rows(hprof(spread, gen_of=gen_of))
    assert (row["verdict"], row["steps"], row["hit_rate"], row["stall_s"]) == (
        verdict,
        4,
        None,
        None,
    )
    assert (row["spread"], row["step_s"]) == pytest.approx((spread, 0.1))


def test_hprof_that_starts_within_a_step_or_pauses_is_still_bunched():
    firings = hprof(0.05, steps=9, gen_of=lambda step, layer: step * 8 + layer)[3:]
    paused = [[gen, layer, seconds + 60 * (gen >= 40)] for gen, layer, seconds in firings]
    assert rows(paused)[0]["verdict"] == "bunched"


def test_one_step_of_hprof_gives_no_verdict():
    assert rows(hprof(0.9, steps=1))[0]["verdict"] is None


@pytest.mark.parametrize(
    "save",
    [
        lambda lines: "\ufeff" + "\r\n".join(map(json.dumps, lines)),
        lambda lines: "\n\n" + "".join(f"  {json.dumps(line)} \r" for line in lines),
        lambda lines: "\n".join(json.dumps([*map(float, line)]) for line in lines),
        lambda lines: "\n".join(map(json.dumps, random.Random(0).sample(lines, len(lines)))),
        lambda lines: "# gen, layer, seconds\n" + "\n".join(map(json.dumps, lines)),
        json.dumps,
        lambda lines: json.dumps([number for line in lines for number in line]),
    ],
)
def test_hprof_reads_the_same_however_it_was_saved(save):
    Path("saved").write_bytes(save(hprof(0.9)).encode())
    assert trace_file.is_one(Path("saved"))
    assert TraceFile(Path("saved")).read_whole().rows() == rows(hprof(0.9))


@pytest.mark.parametrize("first", ["[null, 0, 1]", "gen layer seconds", "["])
def test_a_bad_first_line_does_not_make_it_a_log(first):
    path = write_lines("trace", hprof(0.9))
    path.write_text(f"{first}\n{path.read_text()}")
    assert trace_file.is_one(path)
    with pytest.raises(UserError, match="trace:1: "):
        TraceFile(path).advance()


@pytest.mark.parametrize(
    "start",
    ["sizes:\n[1, 2, 3]\nnext", "[rank0]: hello", "[2026-01-01 10:00:00] x", '{"a": 1}', ""],
)
def test_a_log_is_not_taken_for_a_trace(start):
    Path("log").write_text(f"{start}\n")
    assert not trace_file.is_one(Path("log"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hello", "expected one whole JSON value"),
        ("[1, 2]", "expected a line of a trace"),
        ("[1, 2, NaN]", "seconds must be a finite number"),
        ("[1, 2.5, 3]", "the layer must be a whole number"),
        ("[1, 99999, 3]", "the layer must be from 0 to 4095"),
        ("[true, 1, 3]", "gen must be a finite number"),
        ('["read", 1, 2]', "a 'read' line has too few fields"),
        ('["step", 1, "demand", 5, 4]', "it ends before it starts"),
        ('{"prefetch_trace": 2}', "the trace has format 2, from a newer moetui"),
        pytest.param("[" * 100_000, "expected one whole JSON value", id="deep"),
    ],
)
def test_a_bad_line_is_named_and_what_came_before_is_kept(line, cause):
    path = write_lines("trace", TRACE)
    path.write_text(f"{path.read_text()}{line}\n")
    file = TraceFile(path)
    for _ in range(2):
        with pytest.raises(UserError, match=f"trace:{len(TRACE) + 1}: {cause}"):
            file.advance()
    assert file.analysis.rows() == rows(TRACE)


def test_what_a_later_release_adds_is_passed_over():
    assert rows([*TRACE, ["sneezed", 1, 0, 0, 11.2, 11.3, 0, "more"]]) == rows(TRACE)


def test_a_file_is_followed_through_half_written_lines_and_a_rewrite():
    content = write_lines("whole", TRACE).read_bytes()
    file = TraceFile(path := Path("growing"))
    with path.open("wb", buffering=0) as growing:
        for start in range(0, len(content), 7):
            growing.write(content[start : start + 7])
            file.advance()
    assert file.analysis.rows() == rows(TRACE)
    write_lines("growing", hprof(0.9, steps=50))
    assert file.read_whole().rows() == rows(hprof(0.9, steps=50))


def test_each_layer_has_a_lane_and_steps_are_boundaries():
    file = TraceFile(write_lines("trace", TRACE))
    file.advance()
    kinds = {lane.name: {span.kind for span in lane.spans} for lane in file.lanes.lanes}
    assert kinds == {
        "step": {"step"},
        "L0": {"compute", "stall", "callback", "read", "wasted"},
        "L1": {"stall", "callback", "read"},
    }
    assert (file.lanes.boundaries, file.lanes.end) == ([0, 1], 1.5)


def test_only_the_newest_spans_are_kept_but_all_are_summed(monkeypatch):
    monkeypatch.setattr(lanes, "MAX_SPANS", 100)
    file = TraceFile(write_lines("trace", hprof(0.9, steps=200)))
    assert file.read_whole().rows()[0]["steps"] == 199
    spans = [span for lane in file.lanes.lanes for span in lane.spans]
    assert 40 < len(spans) <= 100
    assert not file.lanes.is_whole
    assert max(span.end for span in spans) == pytest.approx(file.lanes.end)
    assert all(b - a == pytest.approx(0.1) for a, b in pairwise(file.lanes.boundaries))


def test_chrome_json_has_every_event_on_named_tracks_that_do_not_overlap():
    traces = [("ours", write_lines("a", TRACE)), ("theirs", write_lines("b", hprof(0.9)))]
    records = json.loads("".join(chrome.text(traces)))["traceEvents"]
    names = {(r["pid"], r.get("tid")): r["args"]["name"] for r in records if r["ph"] == "M"}
    timed = [record for record in records if record["ph"] != "M"]
    assert (names[1, None], names[2, None]) == ("ours", "theirs")
    assert len(timed) == len(TRACE) - 1 + 40 + 4
    (stall,) = (r for r in timed if r["name"] == "stall" and r["args"]["gen"] == 1)
    assert (stall["ts"], stall["dur"], names[1, stall["tid"]]) == (11_400_000, 50_000, "layer 1")
    for track in {(record["pid"], record["tid"]) for record in timed}:
        assert track in names
        on_it = [r for r in timed if (r["pid"], r["tid"]) == track and r["ph"] == "X"]
        spans = sorted((r["ts"], r["ts"] + r["dur"]) for r in on_it)
        assert all(one[1] <= other[0] for one, other in pairwise(spans))
