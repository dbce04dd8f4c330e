import bz2
import csv
import lzma
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from engines.logs.scan import LogScan
from profiles.actions import iterations
from tests.support import finished, iteration_line, moetui, moetui_json

LOG = Path("some.log")


@pytest.mark.slow
def test_rows_of_many_batches_make_one_json_list_and_one_table():
    count = 30_000
    lines = [iteration_line(n, float("nan") if n == 5 else 2.5, total=count) for n in range(count)]
    LOG.write_text(
        "".join(lines) + iteration_line(count, total=count).replace("\n", " late: 1 |\n")
    )
    rows = moetui_json("report", LOG)["iterations"]
    assert [row["iteration"] for row in rows] == list(range(count + 1))
    assert [row["loss"] for row in rows[4:7]] == [2.5, None, 2.5]
    table = list(csv.DictReader(moetui("report", "--csv", LOG).stdout.splitlines()))
    assert (len(table), table[0]["late"], table[-1]["late"]) == (count + 1, "", "1.0")


def test_an_empty_log():
    LOG.touch()
    expected = {"failure": None, "alerts": [], "iterations": [], "routing": [], "job": None}
    assert moetui_json("report", LOG) == expected


@pytest.mark.parametrize(("age_s", "kinds"), [(0, []), (200, ["stall"]), (86_400, [])])
def test_a_log_without_a_job_stalls_only_if_it_is_recent(age_s, kinds):
    LOG.write_text("".join(map(iteration_line, range(1, 8))))
    os.utime(LOG, (time.time() - age_s,) * 2)
    assert [alert["kind"] for alert in moetui_json("report", LOG)["alerts"]] == kinds


def test_alerts_are_printed():
    LOG.write_text("".join(iteration_line(n, 9.0 if n == 30 else 2.5) for n in range(1, 31)))
    assert "Alert: The loss jumped from 2.5 to 9 at iteration 30\n" in moetui("report", LOG).stdout


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (iteration_line, "and lower --lr."),
        (lambda n, loss: f"[titan] - INFO - step: {n}  loss: {loss:.4f}\n", "lower learning rate."),
    ],
    ids=["megatron", "torchtitan"],
)
def test_advice_on_an_alert_fits_the_trainer(line, advice):
    losses = {n: 2 + 3 / n + max(0, n - 180) / 300 + n % 3 / 100 for n in range(1, 301)}
    LOG.write_text("".join(line(n, loss) for n, loss in losses.items()))
    assert f"{advice}\n" in moetui("report", LOG).stdout


@pytest.mark.parametrize("form", ["--csv", "--json"])
def test_rows_are_printed_as_they_are_read(monkeypatch, form):
    LOG.write_text("".join(map(iteration_line, range(1, 101))))
    advance, printed = LogScan.advance, []

    def noting(scan, **options):
        printed.append(sys.stdout.tell())
        return advance(scan, **options)

    monkeypatch.setattr(iterations, "_BATCH", 4096)
    monkeypatch.setattr(LogScan, "advance", noting)
    assert len(moetui("report", form, LOG).stdout) / 2 < printed[-1]


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_pasted_log_with_no_break_spaces(space):
    text = "  seq_length ...... 128\n" + "".join(map(iteration_line, range(1, 9)))
    LOG.write_text(text)
    expected = moetui("report", LOG).stdout, moetui_json("report", LOG)["iterations"]
    LOG.write_text(text.replace(" ", space))
    assert (moetui("report", LOG).stdout, moetui_json("report", LOG)["iterations"]) == expected
    assert len(expected[1]) == 8


@pytest.mark.parametrize("command", ["report", "logs", "compare"])
@pytest.mark.parametrize(("name", "packer"), [("x.log.1", bz2), ("x.out", lzma)])
def test_a_compressed_log_is_known_by_its_content(command, name, packer):
    Path(name).write_bytes(packer.compress(b"KeyError: x\n"))
    assert "is compressed" in moetui(command, name, status=2).stderr


def test_a_job_is_found_by_its_folder_and_a_copy_is_a_log():
    job = finished("echo 'KeyError: x'; exit 1")
    assert moetui_json("report", job.folder.path, status=1)["job"]["id"] == job.id
    shutil.copytree(job.folder.path, job.id + "-copy")
    found = moetui_json("report", job.id + "-copy", status=1)
    assert (found["job"], found["failure"]["text"]) == (None, "KeyError: x")


@pytest.mark.parametrize(
    ("losses", "idle_s", "verdict"),
    [
        ([2.5] * 5, 1200, "The run has stopped taking steps"),
        ([2.5] * 20 + [9.5], 86400, "the run needs a look"),
        ([2.5] * 5, 86400, "The log ends at step 5 of 100"),
        ([2.5] * 100, 86400, "The run reached its last step"),
        ([], 86400, "does not show whether the run finished"),
    ],
)
def test_a_log_without_an_error_gets_no_false_all_clear(losses, idle_s, verdict):
    steps = (f"step {n}/100 | loss {loss} | step_time 2\n" for n, loss in enumerate(losses, 1))
    Path("quiet.log").write_text("starting\n" + "".join(steps))
    os.utime("quiet.log", (time.time() - idle_s,) * 2)
    assert verdict in moetui("report", "quiet.log").stdout.splitlines()[0]
