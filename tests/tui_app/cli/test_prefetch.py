import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from engines.prefetch.log_parser import PrefetchParser
from tests.prefetching import TRACE, hprof, needs_extension, sets, write_lines
from tests.support import moetui, moetui_json


def run(*words, status=0):
    return moetui_json("run", "prefetch-demo", "--wait", *words, status=status)


@needs_extension
def test_the_demo_reports_both_modes_and_exports_its_trace():
    Path("engines").mkdir()  # which must not shadow ours
    job = run(*sets("prefetch.blobs=-it's $(here)"))
    log = Path(job["log"]).read_text()
    assert re.search("page cache (bypassed|dropped)", log)
    assert "agree with those of the model held in memory" in log
    demand, ahead = moetui_json("report", job["id"])["prefetch"]
    assert (demand["mode"], ahead["mode"], ahead["steps"]) == ("demand", "prefetch", 5)
    assert 0 < demand["stall_s"] < demand["step_s"]
    assert demand["hit_rate"] <= ahead["hit_rate"] <= 1
    assert (ahead["cached_share"], 0 < ahead["recall"] <= 1) == (0.25, True)
    assert {path.name for path in Path().iterdir()} == {"engines", "-it's $(here)"}

    records = json.loads(moetui("trace", job["id"]).stdout)["traceEvents"]
    steps = [record["name"] for record in records if record.get("cat") == "step"]
    assert steps[:4] == ["demand", "prefetch", "prefetch", "demand"]
    assert sum(r["args"]["bytes"] for r in records if r.get("cat") == "demand") > 0

    shutil.copy(job["log"], "copy.log")
    next(Path(job["log"]).parent.glob("trace-*")).unlink()
    assert moetui_json("report", "copy.log")["prefetch"] == [demand, ahead]


@needs_extension
@pytest.mark.slow
def test_a_sweep_goes_past_a_failed_point_and_resumes():
    job = run(*sets("prefetch.cache=1,4"), "--force", status=1)
    report = moetui_json("report", job["id"], status=1)
    assert "cache 1 cannot hold the 2 experts" in report["failure"]["text"]
    assert report["failure"]["kind"] == "config"
    assert [(r["cache"], r["mode"]) for r in report["prefetch"]] == [(4, "demand"), (4, "prefetch")]
    assert Path("results/cache4.jsonl").exists()
    resumed = moetui_json("resume", job["id"], "--wait", "--force", status=1)
    assert "kept: cache=4" in Path(resumed["log"]).read_text()
    assert moetui_json("report", resumed["id"], status=1)["prefetch"] == report["prefetch"]


@needs_extension
@pytest.mark.slow
def test_an_exported_script_runs_alone_and_its_blobs_serve_as_a_model():
    script = moetui("export", "prefetch-demo", *sets("prefetch.steps=0", "prefetch.blobs=b")).stdout
    subprocess.run(["bash"], input=script, text=True, check=True, capture_output=True)
    (folder,) = (index.parent for index in Path("b").glob("*/blob_index.json"))
    job = run("--set", f"prefetch.model={folder}", "--set", "prefetch.steps=2")
    assert f"Blobs are in {folder.absolute()}\n" in Path(job["log"]).read_text()


@needs_extension
def test_the_documented_script_streams_a_trace():
    page = (Path(__file__).parents[3] / "docs/prefetch.md").read_text()
    Path("mine.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    Path("mine.toml").write_text(re.findall(r"```toml\n(kind.*?)```", page, re.DOTALL)[-1])
    job = moetui_json("run", "mine.toml", "--wait")
    (row,) = moetui_json("report", job["id"])["prefetch"]
    assert (row["mode"], row["steps"], row["recall"] > 0.5) == ("prefetch", 20, True)


def test_saved_traces_are_reported_and_exported_without_mlx(monkeypatch):
    for name in ("mlx", "moetui_prefetch"):
        Path(f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    ours, theirs = write_lines("ours.jsonl", TRACE), write_lines("hprof.txt", hprof(0.05))
    assert [row["hit_rate"] for row in moetui_json("report", ours)["prefetch"]] == [0.25, 0.5]
    assert "bunched" in moetui("report", theirs).stdout
    assert moetui("report", theirs, "--csv").stdout.startswith("mode,")
    assert len(json.loads(moetui("trace", theirs).stdout)["traceEvents"]) > 40


def test_a_bad_trace_is_unusable_input():
    path = write_lines("bad.jsonl", [*hprof(0.9), [1, "x", 2]])
    for command in ("report", "trace"):
        done = moetui(command, path, status=2)
        assert (done.stdout, f"{path}:41: the layer must be" in done.stderr) == ("", True)
    Path("plain.log").write_text("hello\n")
    assert "names none" in moetui("trace", "plain.log", status=2).stderr


def test_a_damaged_result_line_is_passed_over():
    good = {"mode": "demand", "step_s": 1, "stall_s": 0.5, "hit_rate": 0}
    bad = [good | {"step_s": "1"}, good | {"late": [1]}, good | {"stall_s": float("nan")}, {}]
    parser = PrefetchParser(keep_rows=True)
    lines = [*map(json.dumps, [*bad, good]), '{"mode": }']
    parser.feed(0, "".join(f"prefetch result: {line}\r\n" for line in lines).encode())
    assert parser.tables()["prefetch"] == [good]
