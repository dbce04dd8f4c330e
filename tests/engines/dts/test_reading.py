"""Summary lines, event files, and the verdict on both."""

import json
import shutil
import time
from pathlib import Path

import pytest

from engines.dts import scaling, trace
from engines.dts.log_parser import DtsParser
from engines.dts.trace import Trace
from engines.dts.verdict import Bounds, Figures, judge
from engines.logs.formats.registry import CombinedParser, revived
from engines.logs.io import cache
from engines.logs.scan import LogScan
from tests.support import DATA, moetui, moetui_json

LOGS = DATA / "logs/dts"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
EVENTS = DATA / "dts-events-1"  # as released: never regenerate it


def read(path, parser=DtsParser, keep_rows=True):
    scan = LogScan(Path(path), parser, keep_rows=keep_rows)
    scan.advance(finished=True)
    return scan.parser


def as_expected(rows, name):
    return [{key: row[key] for key in EXPECTED[name][0]} for row in rows] == EXPECTED[name]


@pytest.mark.parametrize("name", EXPECTED)
def test_msmodelslims_logs(name):
    assert as_expected(read(LOGS / name, CombinedParser).tables()["dts"], name)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: text.encode("gbk"),
        lambda text: text.replace("\n", "").encode(),
        lambda text: (
            text.replace("INFO", "\x1b[32mINFO\x1b[0m").replace("20", "[0]: 20", 1).encode()
        ),
    ],
)
def test_a_log_as_it_was_saved(saved):
    name = "no_parallel_wave.log"
    Path("some.log").write_bytes(saved((LOGS / name).read_text("utf-8")))
    assert as_expected(read("some.log").tables()["dts"], name)


def test_the_report_of_a_foreign_log():
    name = "sync_dominated_debug.log"
    report = moetui_json("report", LOGS / name)
    assert as_expected(report["dts"], name)
    assert (report["failure"], report["dts"][0]["limit"]) == (None, "sync")
    assert "executors" not in report["dts"][0]
    assert moetui("report", "--csv", LOGS / name).stdout.splitlines()[1].startswith("3,2,static,")


def test_a_reading_can_be_remembered():
    parser = read(LOGS / "no_parallel_wave.log", CombinedParser, keep_rows=False)
    cache.save(Path("some.log"), {"reader": parser})
    again = revived(CombinedParser(keep_rows=False), cache.load(Path("some.log"))["reader"])
    assert again.tables() == parser.tables()


def test_waves_are_plotted_end_to_end():
    (launch,) = read(LOGS / "no_parallel_wave.log").launches
    points = scaling.by_run(launch).points
    assert [y for _, y in points] == [1.4717, 1.4717, 1.7627, 1.7627]
    assert points[-1][0] == pytest.approx(1.0219 + 0.3011 + 0.4557)


@pytest.mark.parametrize(
    ("name", "runs", "limit"),
    [
        ("static_2ranks.log", slice(None), "straggler"),
        ("single_rank.log", slice(None), "none"),
        ("shared_2ranks_several_runs.log", slice(0, 1), "none"),
        ("shared_2ranks_several_runs.log", slice(1, 2), "straggler"),
        ("shared_2ranks_several_runs.log", slice(2, None), "dependencies"),
    ],
)
def test_the_verdict_on_waves(name, runs, limit):
    assert judge(run.figures for run in read(LOGS / name).launches[0].runs[runs]).limit == limit


@pytest.mark.parametrize(
    ("figures", "limit", "said"),
    [
        (
            Figures(4, 13, 6, 0, 3, True, Bounds(3, 3, 3, 0)),
            "straggler",
            "One task alone takes 3 s",
        ),
        (Figures(2, 12, 6.6, 0, 6, True, Bounds(1, 1, 6, 0)), "straggler", "more than its share"),
        (
            Figures(2, 4, 4, 0.1, 4.1, True, Bounds(1, 4, 4, 0.1)),
            "dependencies",
            "costs 2 s of 4.1",
        ),
        (Figures(2, 9, 4, 0.9, 3, True, Bounds(1, 2, 2.1, 0.1)), "dependencies", "waiting"),
        (
            Figures(2, 3, 0.06, 0.21, 0.25, True, Bounds(0.02, 0.02, 0.04, 0.2)),
            "sync",
            "Not suitable",
        ),
        (
            Figures(2, 12, 3.6, 1.2, 3, True, Bounds(0.3, 0.3, 1.8, 1.2)),
            "sync",
            "costs 1.2 s of 3 s",
        ),
        (Figures(2, 999, 0.01, 0, 0.1, True, Bounds(0, 0, 0.005, 0)), "overhead", "very short"),
        (Figures(2, 1, 0, 0, 0), "none", "No task"),
    ],
)
def test_the_verdict(figures, limit, said):
    verdict = judge([figures])
    assert verdict.limit == limit
    assert said in verdict.finding + verdict.advice


def followed(folder):
    found = Trace(Path(folder))
    while found.advance():
        pass
    return found


def drawn(found):
    return [[(s.kind, s.label) for s in lane.spans] for lane in found.lanes(with_room=False)]


def test_released_event_files():
    found = followed(EVENTS)
    assert found.problem is None
    assert drawn(found) == [
        [("exec", "0"), ("sync", "0"), ("local", "t2"), ("exec", "t3"), ("cut", "t3")],
        [("exec", "t1"), ("sync", "0"), ("local", "t2"), ("exec", "t4"), ("cut", "t4")],
    ]
    first, second = found.figures()
    assert (first.tasks, second.tasks, found.tasks) == (3, 0, 5)
    assert first.exec_s == pytest.approx(0.5 + 0.25 + 0.25, abs=0.02)
    assert found.boundaries == [first.wall_s]
    speedup = dict(found.speedup().points)
    began_s = 0.0333  # both first tasks, after rank 0 called run()
    expected = 2 * (0.2 - began_s) / 0.2, (0.5 - began_s + 0.25) / 0.5
    assert (speedup[0.2], speedup[0.5]) == pytest.approx(expected, abs=0.01)


def test_a_killed_rank_leaves_its_task_cut_short():
    shutil.copytree(EVENTS, "events")
    path = Path("events/rank-1.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))
    found = followed("events")
    found.break_off(), found.break_off()
    lane = found.lanes(with_room=False)[1]
    assert [(span.kind, span.label) for span in lane.unfinished] == [("exec", "t4"), ("cut", "t4")]


def test_files_that_grow_by_the_byte_and_out_of_step():
    found, whole = Trace(Path("events")), followed(EVENTS)
    assert not found.advance()
    Path("events").mkdir()
    for name in ("rank-1.jsonl", "rank-0.jsonl"):
        content = (EVENTS / name).read_bytes()
        for size in range(0, len(content) + 37, 37):
            Path("events", name).write_bytes(content[:size])
            found.advance()
            found.speedup(), judge(found.figures())
            assert found.problem is None
    assert found.lanes(with_room=False) == whole.lanes(with_room=False)
    assert found.figures()[0].losses == pytest.approx(whole.figures()[0].losses)


@pytest.mark.parametrize(
    "line",
    [
        b"\0\0\0",
        b"[1]",
        b'{"event":"exec","name":"x","start":NaN,"end":1}',
        b'{"event":"tick","time":1,"open":[{"event":[],"name":"x","start":0}]}',
        b'{"event":"sync","task":[],"name":"x","start":0,"end":1}',
    ],
)
def test_a_damaged_line_is_named_and_passed_over(line):
    shutil.copytree(EVENTS, "events")
    first, rest = (path := Path("events/rank-1.jsonl")).read_bytes().split(b"\n", 1)
    path.write_bytes(b"\n".join([first, line, rest]))
    found = followed("events")
    assert f"rank-1.jsonl is damaged at byte {len(first) + 1}" in found.problem
    assert drawn(found) == drawn(followed(EVENTS))


def test_a_newer_format_and_too_many_spans(monkeypatch):
    shutil.copytree(EVENTS, "events")
    path = Path("events/rank-0.jsonl")
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    assert "has format 2, from a newer moetui" in followed("events").problem
    monkeypatch.setattr(trace, "MOST_SPANS", 2)
    assert followed(EVENTS).problem == "only the first 2 spans are drawn"


def test_events_that_cannot_be_written_do_not_stop_a_run(monkeypatch, caplog):
    pytest.importorskip("torch")
    from engines.dts import DistributedTaskScheduler

    Path("a file").touch()
    monkeypatch.setenv("MOETUI_DTS_EVENTS", "a file")
    scheduler = DistributedTaskScheduler(None)
    scheduler.submit(time.sleep, (0.3,))
    assert len(scheduler.run()) == 1
    assert caplog.text.count("no more events are recorded") == 1
