import csv
from pathlib import Path

import pytest

from tests.support import finished, iteration_line, moetui, moetui_json


def test_differences_and_latest_values_with_secrets_masked():
    script = f"echo '{iteration_line(1)}'"
    one = finished(script, ["env.MODE=a", "env.HF_TOKEN=hunter2hunter2"])
    two = finished(script)
    found = moetui_json("compare", one.id, two.id)
    differences = {difference["key"]: difference["values"] for difference in found["differences"]}
    assert differences.keys() == {"env.MODE", "env.HF_TOKEN"}
    assert differences["env.MODE"] == ["a", None]
    assert found["latest"]["Loss: train"] == [2.5, 2.5]
    assert "hunter2" not in moetui("compare", one.id, two.id).stdout


def test_csv_keeps_names_as_text():
    for name, loss in (("=1+1.log", 3), ("b,c.log", 4)):
        Path(name).write_text(iteration_line(1, loss))
    rows = csv.DictReader(moetui("compare", "--csv", "=1+1.log", "b,c.log").stdout.splitlines())
    assert [(row["job"], row["loss"]) for row in rows] == [("'=1+1.log", "3.0"), ("b,c.log", "4.0")]


def write_run(name, steps, loss):
    Path(name).write_text("".join(iteration_line(n, loss(n), total=9000) for n in steps))


@pytest.mark.parametrize("last", [600, 6000])
def test_runs_are_compared_by_their_means_over_the_same_steps(last):
    # One step in ten is far off, so neither the last value nor a plot's extremes give the mean.
    write_run("a.log", range(1, last + 1), lambda n: 3 - n / 10_000 + (n % 10 == 0) / 2)
    write_run("b.log", range(1, 9001), lambda n: 3.02 - n / 10_000 + (n % 10 == 3) / 2)
    loss = 3.05 - (last - 49.5) / 10_000
    assert moetui_json("compare", "a.log", "b.log")["means"]["Loss: train"] == {
        "first_step": last - 99,
        "last_step": last,
        "values": pytest.approx([loss, loss + 0.02]),
    }
    printed = moetui("compare", "a.log", "b.log").stdout
    assert f"Loss: train (mean of steps {last - 99}-{last})" in printed


def test_steps_that_a_restart_went_over_count_once():
    write_run("a.log", range(1, 51), lambda _: 2)
    write_run("b.log", range(1, 61), lambda _: 9)
    with Path("b.log").open("a") as log:
        log.writelines(iteration_line(n, 4) for n in range(46, 51))
    assert moetui_json("compare", "a.log", "b.log")["means"]["Loss: train"]["values"] == [2, 6.5]


def test_runs_that_share_no_step_give_their_own_last_ones():
    write_run("a.log", range(1, 11), float)
    write_run("b.log", range(21, 31), float)
    mean = moetui_json("compare", "a.log", "b.log")["means"]["Loss: train"]
    assert mean == {"first_step": None, "last_step": None, "values": [9.5, 29.5]}


def test_validation_at_other_steps_is_interpolated():
    for name, losses in (("a.log", {100: 3.0, 200: 2.5}), ("b.log", {100: 3.0, 300: 1.0})):
        lines = (
            f" validation loss at iteration {n} | lm loss value: {x} |\n" for n, x in losses.items()
        )
        Path(name).write_text("".join(lines))
    mean = moetui_json("compare", "a.log", "b.log")["means"]["Loss: validation"]
    assert (mean["last_step"], mean["values"]) == (200, [2.5, 2.0])


def test_csv_holds_nothing_that_a_terminal_acts_on():
    name = "\x1b]0;title\x07\x1b[2J=a.log"
    Path(name).write_text(iteration_line(1))
    assert moetui("compare", "--csv", name).stdout.splitlines()[1].startswith("'=a.log,1,2.5,")
