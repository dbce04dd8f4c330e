"""The hook for users' own scripts, read back as the pane reads it."""

from pathlib import Path

import pytest

from engines.prefetch import trace_file
from engines.prefetch.events import Event
from engines.prefetch.trace_file import TraceFile

prefetch = pytest.importorskip("moetui_prefetch")
mx = pytest.importorskip("mlx.core")


def stage(staging, experts, layer, blob, gen=0, resident=(), cap=2):
    place = (layer, gen, blob.path, blob.stride, resident, cap, False)
    return prefetch.prefetch_into_staging(staging, experts, *place)


def events(path):
    return [entry for entry in trace_file.entries(path) if isinstance(entry, Event)]


@pytest.mark.parametrize("fetches", [True, False])
def test_each_needed_expert_has_its_outcome_and_each_read_its_fate(blob, layer, fetches):
    staging, needed = mx.zeros((5, blob.stride), mx.uint8), [1, 2, 3, 5, 6]
    with prefetch.Trace() as trace, trace.step(7):
        mx.eval(stage(staging, mx.array([1, 2, 3, 4, 5]), layer, blob, 7, resident=[1, 2]))
        if fetches:
            prefetch.prefetch_staging_fetch(staging, needed, layer, 7, blob.path, blob.stride, [1])
        else:
            prefetch.prefetch_staging_take(layer)
            trace.used(layer, needed, [1])
            with trace.stall(layer):
                pass
    found = events(trace.path)
    experts = {e.kind: sorted(o.expert for o in found if o.kind == e.kind) for e in found}
    expected = {"cached": [1], "evicted": [2], "staged": [3], "late": [5], "unpredicted": [6]}
    expected |= {"recalled": [1, 2, 3, 5], "read": [3, 4], "wasted": [4]}
    expected |= {"demand": [2, 5, 6]} if fetches else {}
    assert experts == expected | {kind: [-1] for kind in ("queued", "fired", "compute", "stall")}
    first = {event.kind: event for event in reversed(found)}
    assert first["queued"].start < first["fired"].start < first["read"].start < first["read"].end
    assert {(event.gen, event.layer) for event in found} == {(7, layer)}
    assert first["read"].bytes == first["wasted"].bytes == blob.stride


def test_a_read_from_before_the_trace_is_charged_to_no_step(blob, layer):
    staging = mx.zeros((2, blob.stride), mx.uint8)
    mx.eval(stage(staging, mx.array([1]), layer, blob))
    with prefetch.Trace() as trace, trace.step(1, "demand"):
        prefetch.prefetch_staging_fetch(staging, [2], layer, 1, blob.path, blob.stride, [])
    (row,) = TraceFile(trace.path).read_whole().rows()
    assert (row["bytes_read"], row["bytes_wasted"]) == (blob.stride, 0)


def test_a_callback_that_has_not_fired_makes_its_misses_late(blob, layer):
    staging = mx.zeros((2, blob.stride), mx.uint8)
    with prefetch.Trace() as trace, trace.step(0):
        stage(staging, mx.array([1]), layer, blob)
        prefetch.prefetch_staging_fetch(staging, [1], layer, 0, blob.path, blob.stride, [])
    assert TraceFile(trace.path).read_whole().rows()[0]["late"] == 1


@pytest.mark.parametrize("is_tied", [True, False])
def test_callbacks_bunch_at_the_end_unless_later_work_depends_on_them(blob, layer, is_tied):
    weights, staging = mx.eye(64), mx.zeros((2, blob.stride), mx.uint8)
    with prefetch.Trace() as trace, trace.step(0):
        hidden, tickets = weights, []
        for number in range(layer, layer + 4):
            tickets.append(stage(staging, mx.argsort(hidden[0, :12]), number, blob))
            hidden = mx.depends(hidden, tickets[-1]) if is_tied else hidden
            for _ in range(8):
                hidden = hidden @ weights
            hidden = trace.computed(number, hidden)
        mx.eval(hidden, tickets)
    in_order = sorted(events(trace.path), key=lambda event: event.end)
    kinds = [event.kind for event in in_order if event.kind in ("fired", "compute")]
    if is_tied:
        assert kinds == ["fired", "compute"] * 4
    else:
        assert kinds[:3] == ["compute"] * 3


def test_a_trace_says_where_it_is_and_is_written_step_by_step(monkeypatch, capsys):
    Path("traces").mkdir()
    monkeypatch.setenv("MOETUI_JOB_FOLDER", "traces")
    with prefetch.Trace(note="mine") as trace:
        assert capsys.readouterr().err == f"prefetch trace: {trace.path}\n"
        assert trace.path.parent == Path("traces").absolute()
        with trace.step(0, "eager"):
            pass
        analysis = TraceFile(trace.path).read_whole()
        assert (analysis.note, [*analysis.modes]) == ("mine", ["eager"])
        with pytest.raises(RuntimeError, match="another Trace is open"), prefetch.Trace():
            pass
    with pytest.raises(RuntimeError, match="only inside"), trace.step(1):
        pass
