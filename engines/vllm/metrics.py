"""Reads a server's `/metrics`."""

import http.client
import math
from collections import defaultdict
from dataclasses import dataclass, field

from engines.errors import UserError
from engines.vllm.load_charts import LoadCharts

_WANTED = {
    "vllm:num_requests_running": "running",
    "vllm:num_requests_waiting": "waiting",
    "vllm:kv_cache_usage_perc": "kv_cache",
    "vllm:gpu_cache_usage_perc": "gpu_cache",  # its older name; some versions have both
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:generation_tokens_total": "output_tokens",
    "vllm:time_to_first_token_seconds_sum": "first_token_sum",
    "vllm:time_to_first_token_seconds_count": "first_token_count",
}
_TIMEOUT_S = 2
_LARGEST = 8 << 20

Sample = dict[str, float]


def parse(text: str) -> Sample:
    """Over all engines. Raises UserError if the text is not vLLM's metrics."""
    from prometheus_client.parser import text_string_to_metric_families  # slow to import

    # Nine lines in ten are the buckets of histograms, and parsing those would be most of the cost.
    wanted = "\n".join(line for line in text.splitlines() if line.startswith(tuple(_WANTED)))
    values: dict[str, list[float]] = defaultdict(list)
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                if sample.name in _WANTED and math.isfinite(sample.value):
                    values[_WANTED[sample.name]].append(sample.value)
    except (ValueError, IndexError, OverflowError) as error:
        raise UserError("its metrics cannot be parsed") from error
    if not values:
        raise UserError("it has none of vLLM's metrics")
    older = values.pop("gpu_cache", [])
    shares = values.pop("kv_cache", older)
    usage = {"kv_cache_percent": 100 * sum(shares) / len(shares)} if shares else {}
    return {name: sum(each) for name, each in values.items()} | usage


def fetch(host: str, port: int) -> Sample:
    """Directly, since a proxy that the environment names would not reach a node."""
    connection = http.client.HTTPConnection(host, port, timeout=_TIMEOUT_S)
    try:
        connection.request("GET", "/metrics")
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise UserError(f"it answers {response.status}")
        return parse(response.read(_LARGEST).decode(errors="replace"))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(str(getattr(error, "strerror", None) or error).lower()) from error
    finally:
        connection.close()


@dataclass
class History:
    """Counters become rates over the time since the sample before."""

    load: LoadCharts = field(default_factory=LoadCharts)
    _last: tuple[float, Sample] | None = None

    def add(self, now: float, sample: Sample) -> None:
        """`now` is in seconds since the server was started."""
        then, before = self._last or (now, {})
        self._last = now, sample
        values = dict(sample)
        # A counter that has fallen belongs to a server that has started again.
        grown = {n: v - before[n] for n, v in sample.items() if v >= before.get(n, math.inf)}
        for name in ("prompt_tokens", "output_tokens"):
            if name in grown and now > then:
                values[f"{name}_per_s"] = grown[name] / (now - then)
        firsts = grown if before else sample  # at first, the mean since the server started
        if firsts.get("first_token_count") and "first_token_sum" in firsts:
            values["first_token_s"] = firsts["first_token_sum"] / firsts["first_token_count"]
        self.load.add(now, values)
