"""Builds the results of a benchmark or sweep, and a server's load, from a log."""

from dataclasses import dataclass, field
from typing import Any

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.formats import sweep_marks
from engines.logs.io.keywords import Keywords
from engines.logs.metrics.charts import Chart
from engines.vllm import log_lines, results, serve_results
from engines.vllm.load_charts import LoadCharts
from engines.vllm.log_lines import Asked, Load, Rates
from engines.vllm.results import Measurement, Result
from engines.vllm.serve_results import ServeFigures

_MOST_KEPT = 20_000  # measurements, unless all rows are wanted
_MOST_ENGINES = 1024
_LOGGED_EVERY_S = 10
_POINT = {"model": "Model", "tp": "TP", "batch": "Batch", "prompt": "Prompt"}
_POINT |= {"completion": "Completion"}


@dataclass(kw_only=True)
class VllmParser(sweep_marks.SweepParser):
    keywords = Keywords(*log_lines.KEYWORDS, *serve_results.KEYWORDS, *sweep_marks.KEYWORDS)
    headings = {
        "throughput": {
            **_POINT,
            "requests_per_s": "Requests/s",
            "total_tokens_per_s": "Total tokens/s",
            "output_tokens_per_s": "Output tokens/s",
        },
        "load": {
            "model": "Model",
            "concurrency": "Users",
            "requests": "Requests",
            "prompt": "In",
            "completion": "Out",
            "requests_per_s": "Requests/s",
            "output_tokens_per_s": "Output tokens/s",
            "p50_ttft_ms": "TTFT p50 ms",
            "p99_ttft_ms": "p99",
            "p50_tpot_ms": "TPOT p50 ms",
            "p99_tpot_ms": "p99",
        },
        "load_summary": {
            "prompt": "In",
            "completion": "Out",
            "limits": "Limits",
            "concurrency": "Most users within them",
            "output_tokens_per_s": "Output tokens/s",
        },
        "load_estimate": {
            "concurrency": "Users",
            "gpu": "Estimated for",
            "output_tokens_per_s": "Output tokens/s",
            "ttft_ms": "Mean TTFT ms",
            "measured_ttft_ms": "measured",
            "tpot_ms": "Mean TPOT ms",
            "measured_tpot_ms": "measured",
        },
        "failed_points": {**_POINT, "model": "Failed", "cause": "Cause"},
        "server": {"address": "Server", "ready": "Ready", "since": "Since"},
        "kv_cache": {
            "kv_tokens": "KV cache tokens",
            "max_concurrency": "Requests at once",
            "max_model_len": "Of length",
            "kv_gib": "Cache GiB",
            "weights_gib": "Weights GiB",
        },
    }

    measurements: list[Measurement] = field(default_factory=list)
    asked: Asked = field(default_factory=Asked)
    requests: int | None = None  # as the latest progress bar counts them
    address: str | None = None  # of a server
    is_ready: bool = False
    since: str | None = None  # when it began to listen, by the log's clock
    capacity: dict[str, Any] = field(default_factory=dict)  # as it said at start-up
    served: ServeFigures = field(default_factory=ServeFigures)  # of the result being printed
    load: LoadCharts = field(default_factory=LoadCharts)
    engines: dict[int, Load] = field(default_factory=dict)
    stamp: float | None = None  # on the latest line about load
    seconds: float = 0  # from the first such line to that one

    @property
    def charts(self) -> list[Chart]:
        return self.load.charts

    @property
    def results(self) -> list[Result]:
        return results.gather(self.sweep.steps.values(), self.measurements)

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        server = [{"address": self.address, "ready": self.is_ready, "since": self.since}]
        tables = {"iterations": [], **results.tables(self.results)}
        if self.address and "kv_tokens" in self.capacity:
            tables["kv_cache"] = [dict.fromkeys(self.headings["kv_cache"]) | self.capacity]
        return tables | ({"server": server} if self.address else {})

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        """A line that shows vLLM at work counts as a step: it got over the errors before it."""
        steps = self._read_drawings(offset, block)
        if not self.keep_rows:
            del self.measurements[:-_MOST_KEPT]
        return steps

    def _read(self, offset: int, line: str) -> bool:
        if self.sweep.read(offset, line):
            self.requests = None
            return False
        if requests := log_lines.REQUESTS.search(line):
            self.requests = int(requests[1])
        if "Successful requests:" in line:
            self.served = ServeFigures()
        self.served.read_count(line)
        self.served.read_latency(line)
        self.capacity |= serve_results.of_a_server(line)
        if asked := log_lines.of_arguments(line):
            is_repeat = asked.model == self.asked.model and not asked.batches and self.asked.batches
            self.asked = self.asked if is_repeat else asked
        return self._read_rates(offset, line) or self._read_load(line) or self._read_server(line)

    def _read_rates(self, offset: int, line: str) -> bool:
        last = self.measurements[-1] if self.measurements else None
        if match := log_lines.THROUGHPUT.search(line):
            output = float(match[3]) if match[3] else None
            self._measured(offset, Rates(float(match[1]), float(match[2]), output))
            return True
        if rate := log_lines.SERVED_RATE.search(line):
            if rate[1] == "Request":
                self._measured(offset, Rates(float(rate[2])))
                self.measurements[-1].served = self.served
                return True
            if last:
                setattr(last.rates, rate[1].split()[0].lower(), float(rate[2]))
        elif last and (total := log_lines.TOTAL.search(line)):
            last.tokens[total[1]] = int(total[2])
        return False

    def _measured(self, offset: int, rates: Rates) -> None:
        step = self.sweep.current
        start = step.start if step and log_lines.of_label(step.label) else None
        self.measurements.append(Measurement(offset, rates, start, self.asked, self.requests))
        self.requests = None

    def _read_load(self, line: str) -> bool:
        if not (found := log_lines.load(line)):
            return False
        engine, load = found
        self.engines[engine % _MOST_ENGINES] = load
        stamp = log_lines.seconds_of(line)
        if stamp is not None and self.stamp is not None and stamp >= self.stamp:
            self.seconds += stamp - self.stamp
        elif self.charts and not engine:
            self.seconds += _LOGGED_EVERY_S
        self.stamp = stamp
        loads = self.engines.values()
        sums = {name: sum(each[at] for each in loads) for at, name in enumerate(Load._fields)}
        sums["kv_cache_percent"] /= len(self.engines)
        self.load.add(self.seconds, sums)
        return any(load)  # a server goes on logging zeros when its engine is dead

    def _read_server(self, line: str) -> bool:
        if address := log_lines.ADDRESS.search(line):
            self.address, self.is_ready = address[1], False
            self.since = log_lines.clock_of(line) or self.since
        # Other programs use Uvicorn too.
        is_news = bool(log_lines.READY.search(line)) and self.address is not None
        self.is_ready |= is_news
        return is_news


PARSER = VllmParser
