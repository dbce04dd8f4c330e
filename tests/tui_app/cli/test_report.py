import csv
import os
import time
from pathlib import Path

import pytest

from tests.support import iteration_line, moetui, moetui_json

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
    expected = {"failure": None, "alerts": [], "iterations": [], "job": None}
    assert moetui_json("report", LOG) == expected


@pytest.mark.parametrize(("age_s", "kinds"), [(0, []), (200, ["stall"]), (86_400, [])])
def test_a_log_without_a_job_stalls_only_if_it_is_recent(age_s, kinds):
    LOG.write_text("".join(map(iteration_line, range(1, 8))))
    os.utime(LOG, (time.time() - age_s,) * 2)
    assert [alert["kind"] for alert in moetui_json("report", LOG)["alerts"]] == kinds


def test_alerts_are_printed():
    LOG.write_text("".join(iteration_line(n, 9.0 if n == 30 else 2.5) for n in range(1, 31)))
    assert "Alert: The loss jumped from 2.5 to 9 at iteration 30\n" in moetui("report", LOG).stdout
