"""Real logs, result files and metrics, with no vLLM installed."""

import json
import shutil
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.logs.formats.registry import CombinedParser, part_of
from engines.logs.scan import LogScan
from engines.vllm import folders, metrics, side_by_side
from engines.vllm.log_parser import VllmParser
from engines.vllm.results import RATES, Result
from tests.profiles.kinds.vllm.support import CAPTURES
from tests.support import iteration_line, moetui, moetui_json

EXPECTED = json.loads((CAPTURES / "expected.json").read_text())
OLD_SCRIPT = """\
Namespace(backend='vllm', input_len=512, output_len=128, num_prompts=16, model='/m/Llama/', \
tensor_parallel_size=4)
Throughput: 2.00 requests/s, 1280.00 tokens/s
"""


def read(path, **options):
    scan = LogScan(Path(path), CombinedParser, **options)
    scan.advance(finished=True)
    return scan


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_benchmark_that_prints_errors_on_its_way_has_not_failed(line_end):
    Path("a.log").write_bytes((CAPTURES / "throughput.log").read_bytes().replace(b"\n", line_end))
    report = moetui_json("report", "a.log")
    point = {"model": "tiny-mixtral", "tp": 1, "batch": 200, "prompt": 128, "completion": 128}
    assert report["throughput"] == [point | EXPECTED["throughput.log"]]
    assert report["failure"] is None


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("fail")])
def test_the_cause_of_a_failure(name):
    assert EXPECTED[name]["error_contains"] in read(CAPTURES / name).failures.failure.text


def test_an_old_script_gives_no_output_rate_and_none_is_made_up():
    Path("a.log").write_text(OLD_SCRIPT)
    (result,) = part_of(read("a.log").parser, VllmParser).results
    assert result.place == ("Llama", 4, 16, 512, 128)
    assert [*map(result.rate, RATES)] == [2, 1280, None]


def test_one_log_may_hold_training_and_a_benchmark():
    Path("a.log").write_text(iteration_line(1) + OLD_SCRIPT)
    report = moetui_json("report", "a.log")
    assert len(report["iterations"]) == len(report["throughput"]) == 1


def test_a_servers_log_gives_its_address_and_load():
    scan = read(CAPTURES / "serve.log")
    server = {"address": "http://127.0.0.1:8000", "ready": True, "since": "12-25 13:52:29"}
    assert scan.parser.tables()["server"] == [server]
    curves = {
        (chart.name, label): curve.points[:3]
        for chart in scan.parser.charts
        for label, curve in chart.curves.items()
    }
    assert curves["Requests", "waiting"] == [(0, 16), (10, 16), (20, 8)]
    assert curves["Tokens", "output"] == [(0, 72), (10, 140.8), (20, 260)]
    assert curves["KV", "used"] == [(0, 0.1), (10, 0.2), (20, 0.1)]
    assert scan.failures.failure is None


def test_a_large_log_is_remembered_with_its_results():
    Path("a.log").write_text(OLD_SCRIPT + "filler\n" * 700_000)
    first = part_of(read("a.log").parser, VllmParser).results
    again = LogScan(Path("a.log"), CombinedParser)
    assert not again.advance(finished=True, limit=1)
    assert part_of(again.parser, VllmParser).results == first != []


def test_real_metrics():
    text = (CAPTURES / "metrics.txt").read_text()

    def stated(name):
        return float(
            next(x for x in text.splitlines() if x.startswith(f"vllm:{name}{{")).split()[-1]
        )

    sample = metrics.parse(text)
    assert sample["running"] == stated("num_requests_running")
    assert sample["waiting"] == stated("num_requests_waiting")
    assert sample["output_tokens"] == stated("generation_tokens_total") > 0
    assert sample["kv_cache_percent"] == 100 * stated("kv_cache_usage_perc")
    assert sample["first_token_sum"] == stated("time_to_first_token_seconds_sum") > 0


def test_engines_add_up_and_the_older_name_of_the_cache_counts():
    lines = [f'vllm:num_requests_running{{engine="{n}"}} {n}' for n in (1, 2)]
    lines += [f'vllm:gpu_cache_usage_perc{{engine="{n}"}} 0.{n}' for n in (25, 75)]
    assert metrics.parse("\n".join(lines)) == {"running": 3, "kv_cache_percent": 50}


@pytest.mark.parametrize("text", ["", "<html>", "vllm:num_requests_running{ x"])
def test_what_is_not_vllms_metrics_is_refused(text):
    with pytest.raises(UserError):
        metrics.parse(text)


def test_counters_become_rates_and_a_restart_makes_no_negative_one():
    history = metrics.History()
    for now, tokens, waited, count in [(10, 100, 1, 2), (12, 300, 4, 4), (14, 5, 0, 0)]:
        history.add(
            now, {"output_tokens": tokens, "first_token_sum": waited, "first_token_count": count}
        )
    assert history.load.by_name["Tokens"].curves["output"].points == [(12, 100)]
    assert history.load.by_name["TTFT"].curves["mean"].points == [(10, 0.5), (12, 1.5)]


@pytest.fixture
def results():
    """As a plain script leaves them."""
    files = {"both/both_tp1.log": "throughput.log", "both/both_tp1.txt": "throughput.json"}
    files |= {"=only/=only_tp8.txt": "throughput.json", "odd/odd_tp3.log": "fail_tp_heads.log"}
    for name, capture in files.items():
        Path("results", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CAPTURES / capture, Path("results", name))
    return Path("results")


def test_a_folder_of_results(results):
    only, both, odd = folders.read(results)
    assert (only.place, only.output_tokens_per_s) == (("=only", 8, 200, None, None), None)
    assert only.total_tokens_per_s == pytest.approx(617.68, abs=0.01)
    assert (both.place, both.output_tokens_per_s) == (("both", 1, 200, 128, 128), 308.84)
    assert "must be divisible" in odd.cause
    assert folders.read(results / "both") == folders.read(results / "both/both_tp1.txt") == [both]


def test_a_folder_is_reported_and_its_names_stay_text_in_csv(results):
    assert len(moetui_json("report", results, status=1)["throughput"]) == 2
    lines = moetui("report", results, "--csv", status=1).stdout.splitlines()
    assert lines[0] == f"model,tp,batch,prompt,completion,{','.join(RATES)}"
    assert lines[1].startswith("'=only,8,200,,,2.41")
    Path("empty").mkdir()
    assert "holds no vLLM results" in moetui("report", "empty", status=2).stderr


@pytest.mark.parametrize("content", ["", "{", "[" * 100_000, '{"requests_per_second": "many"}'])
def test_a_damaged_result_file_leaves_the_log(results, content):
    (results / "both/both_tp1.txt").write_text(content)
    assert folders.read(results / "both")[0].output_tokens_per_s == 308.84


def test_sweeps_of_one_model_each_are_matched_by_size():
    four, eight = (Result("m", tp, 1, 2, 3, requests_per_s=tp) for tp in (4, 8))
    (line,) = side_by_side.lines({"a": [four], "b": [eight]})
    assert line.change("requests_per_s") == 1
    lines = side_by_side.lines({"a": [four, eight], "b": [eight]})
    assert [line.change("requests_per_s") for line in lines] == [None, 0]


@pytest.mark.parametrize(
    ("content", "points", "cause"),
    [
        ("", 0, "holds no result"),
        ('[\n{"requests_per', 0, "is damaged: line 2 is not JSON"),
        ('{"requests_per_second": 2}\n{"requ', 1, "is damaged: line 2 is not JSON"),
        ('[{"requests_per_second": 2}, {}]', 1, "is damaged: an entry has no requests_per_second"),
    ],
)
def test_a_damaged_result_file_with_no_log_is_reported(results, content, points, cause):
    shutil.rmtree(results / "odd")
    (results / "=only/=only_tp8.txt").write_text(content)
    report = moetui_json("report", results, status=1)
    assert len(report["throughput"]) == 1 + points
    assert [each["cause"] for each in report["failed_points"]] == [f"=only_tp8.txt {cause}"]


def test_results_open_for_someone_who_may_not_read_the_logs(results, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, _: path.suffix != ".log")
    _, both, odd = folders.read(results)
    assert (both.batch, both.log, odd.cause) == (200, "", "cannot read odd_tp3.log")


def test_a_jobs_folder_is_not_taken_for_empty_results():
    Path("job").mkdir()
    Path("job/job.json").write_text("{}")
    with pytest.raises(UserError, match="is a job's folder: name the job, as job"):
        folders.read(Path("job"))


def test_a_servers_log_gives_its_cache():
    (cache,) = moetui_json("report", CAPTURES / "serve.log")["kv_cache"]
    assert (cache["kv_tokens"], cache["max_concurrency"]) == (2_097_152, 512)
