import json
import math
from pathlib import Path

import pytest

from engines.logs.formats.megatron.parser import MegatronParser
from engines.logs.metrics.charts import Progress
from engines.logs.scan import LogScan
from tests.support import DATA, iteration_line, read_log, read_text

LOGS = DATA / "logs/megatron"
EXPECTED = json.loads((LOGS / "expected.json").read_text())
KINDS = {
    "argument_assertion.log": "config",
    "exception_one_rank.log": "exception",
    "sigkill.log": "killed",
    "nan_loss.log": "nan",
    "nan_loss_rerun.log": "nan",
    "port_in_use.log": "rendezvous",
    "gloo_timeout.log": "collective_timeout",
    "tee_exception.log": "exception",
}


def curves(scan):
    return {
        (chart.name, label): curve.points
        for chart in scan.parser.charts
        for label, curve in chart.curves.items()
    }


def losses(scan):
    return [(row["iteration"], row["loss"]) for row in scan.parser.tables()["iterations"]]


@pytest.mark.parametrize("name", EXPECTED)
def test_real_logs(name):
    expected, scan = EXPECTED[name], read_log(LOGS / name)
    rows, failure = losses(scan), scan.failures.failure
    assert len(rows) == expected["iteration_lines"]
    if rows:
        assert rows[0] == (expected["first_iteration"], expected["first_lm_loss"])
        assert rows[-1] == (expected["last_iteration"], expected["last_lm_loss"])
    assert bool(failure) == expected["failed"]
    if failure:
        assert (failure.kind, failure.rank) == (KINDS[name], expected["rank"])
        assert expected["error_contains"] in failure.text
        assert (LOGS / name).read_text().split("\n")[failure.line - 1] == failure.text


@pytest.mark.parametrize("name", ["nan_loss_rerun.log", "sigkill.log", "argument_assertion.log"])
def test_a_log_reads_the_same_while_it_grows_in_odd_pieces(name):
    content, path = (LOGS / name).read_bytes(), Path("growing.log")
    scan = LogScan(path, MegatronParser, keep_rows=True)
    with path.open("wb", buffering=0) as log:
        for start in range(0, len(content), 97):
            log.write(content[start : start + 97])
            scan.advance(finished=False)
    whole = read_log(LOGS / name)
    assert scan.parser.tables() == whole.parser.tables()
    assert scan.failures.failure == whole.failures.failure


def test_the_curves_of_a_healthy_log():
    found = curves(read_log(LOGS / "healthy_pp2.log"))
    assert found["Loss", "validation"] == [(10, 3.194777), (20, 2.668497)]  # not the test set's
    assert found["Step", "seconds"][0] == (1, 0.6053)
    assert found["Throughput", "tokens/s"][0] == (1, pytest.approx(8 * 32 / 0.6053))
    assert found["Grad", "norm"][0] == (1, 1.169)
    assert found["Aux", "load balancing"][0] == (1, 1.003169)


@pytest.mark.parametrize(
    "text",
    [
        iteration_line(1, 4) + iteration_line(2, 3),
        iteration_line(1, 4).rstrip("\n") + iteration_line(2, 3),
        "[default7]:" + iteration_line(1, 4) + "12: [rank95]:" + iteration_line(2, 3),
        (iteration_line(1, 4) + iteration_line(2, 3)).replace("[2026-01-01 10:00:00] ", ""),
        "\ufeff" + (iteration_line(1, 4) + iteration_line(2, 3)).replace("\n", "\r\n\r\n"),
        "50%|█|\r" + iteration_line(1, 4).replace("\n", "\r60%|█|\n") + iteration_line(2, 3),
        "\x1b[32m"
        + iteration_line(1, 4).replace("lm loss", "\x1b[1mlm loss\x1b[0m")
        + iteration_line(2, 3),
        iteration_line(1, 4).replace("samples: 8", "samples: 8/ 800 (1.00%)")
        + iteration_line(2, 3),
    ],
    ids=["plain", "shared", "prefixes", "untimed", "windows", "bars", "colour", "share done"],
)
def test_however_the_lines_arrive(text):
    assert losses(read_text(text)) == [(1, 4), (2, 3)]


def test_a_number_cut_short_by_another_rank_is_not_believed():
    cut = iteration_line(1, 4.5).split("E+00")[0][:-3] + "[Rank 1] something | else: 3 |\n"
    assert losses(read_text(cut)) == [(1, None)]


def test_a_nan_step_has_no_loss_and_is_marked_on_the_curve():
    scan = read_text(iteration_line(1, 4) + iteration_line(2, None))
    assert losses(scan) == [(1, 4), (2, None)]
    assert math.isnan(curves(scan)["Loss", "train"][1][1])


def test_memory_is_that_of_the_fullest_rank():
    line = "[Rank {}] (after 1 iterations) memory (MB) | allocated: 1.0 | max allocated: {}"
    scan = read_text(line.format(0, 70.5) + line.format(1, 90.25) + "\n" + line.format(2, 8))
    assert curves(scan) == {("Memory", "max allocated"): [(1, 90.25)]}


def test_time_left_ignores_a_slow_first_step():
    steps = [iteration_line(n, step_ms=ms) for n, ms in [(10, 9e4), (20, 2e3), (30, 2e3)]]
    progress = read_text("".join(steps)).parser.progress
    assert (progress, progress.left_s) == (Progress(30, 100, 2), 140)


def test_a_truncated_log_is_read_afresh():
    scan = read_text(iteration_line(1) + iteration_line(2) + "KeyError: x\n")
    scan.path.write_text(iteration_line(7, 1))
    scan.advance(finished=True)
    assert (losses(scan), scan.failures.failure) == ([(7, 1)], None)


def test_several_validation_sets_and_step_times_in_seconds():
    line = " validation-{0} loss at iteration 5 | lm loss value: {0}.5 | \n"
    step = " iteration 5/ 9 | elapsed time per iteration (s): 2.50 |\n"
    assert curves(read_text(line.format(0) + line.format(1) + step)) == {
        ("Loss", "validation 0"): [(5, 0.5)],
        ("Loss", "validation 1"): [(5, 1.5)],
        ("Step", "seconds"): [(5, 2.5)],
    }
