"""What `vllm bench serve` prints of a run, and what a server prints of its cache."""

import re
from dataclasses import dataclass, field
from typing import Any

KEYWORDS = (
    *(b" (ms):", b"Failed requests:", b"request concurrency:", b"Request rate configured"),
    *(b"Total input tokens:", b"Total generated tokens:"),
    *(b"KV cache size: ", b"KV cache memory: ", b"Maximum concurrency for", b"Model loading took"),
)
_N = r"(\d{1,15}(?:\.\d{1,20})?)"
_LATENCY = re.compile(rf"(Mean|Median|P[\d.]{{1,6}}) (TTFT|TPOT|ITL|E2EL) \(ms\): +{_N}")
_COUNT = re.compile(
    r"(Successful requests|Failed requests|Maximum request concurrency|Total input tokens"
    rf"|Total generated tokens|Request rate configured \(RPS\)): +{_N}"
)
_NAMES = {
    "Successful requests": "requests",
    "Failed requests": "failed_requests",
    "Maximum request concurrency": "concurrency",
    "Total input tokens": "input_tokens",
    "Total generated tokens": "output_tokens",
    "Request rate configured (RPS)": "request_rate",
}
_OF_A_SERVER = {
    "weights_gib": re.compile(rf"Model loading took {_N} Gi?B"),
    "kv_gib": re.compile(rf"Available KV cache memory: {_N} GiB"),
    "kv_tokens": re.compile(r"KV cache size: (\d[\d,]{0,20}) tokens"),
    "max_model_len": re.compile(r"Maximum concurrency for (\d[\d,]{0,20}) tokens per request"),
    "max_concurrency": re.compile(
        rf"Maximum concurrency for [\d,]{{1,20}} tokens per request: {_N}x"
    ),
}


@dataclass
class ServeFigures:
    """Of one run. A latency's name is as in `p99_ttft_ms`."""

    counts: dict[str, float] = field(default_factory=dict)
    latencies: dict[str, float] = field(default_factory=dict)

    def count(self, name: str) -> int | None:
        return int(self.counts[name]) if name in self.counts else None

    def read_count(self, line: str) -> None:
        if found := _COUNT.search(line):
            self.counts[_NAMES[found[1]]] = float(found[2])

    def read_latency(self, line: str) -> None:
        if (found := _LATENCY.search(line)) and len(self.latencies) < 200:
            statistic = found[1].lower().replace("median", "p50")
            self.latencies[f"{statistic}_{found[2].lower()}_ms"] = float(found[3])


def of_a_server(line: str) -> dict[str, Any]:
    found = {name: pattern.search(line) for name, pattern in _OF_A_SERVER.items()}
    texts = {name: match[1].replace(",", "") for name, match in found.items() if match}
    return {name: float(text) if "." in text else int(text) for name, text in texts.items()}
