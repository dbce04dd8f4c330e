"""A server's load over time, as charts. Its log and its metrics both fill these."""

from dataclasses import dataclass, field

from engines.logs.metrics.charts import Chart
from engines.logs.metrics.curve import Curve

_TITLES = {
    "Requests": "Requests",
    "Tokens": "Tokens/s",
    "KV": "KV cache (%)",
    "TTFT": "Time to first token (s)",
}
_CURVES = {
    "running": ("Requests", "running"),
    "waiting": ("Requests", "waiting"),
    "output_tokens_per_s": ("Tokens", "output"),
    "prompt_tokens_per_s": ("Tokens", "prompt"),
    "kv_cache_percent": ("KV", "used"),
    "first_token_s": ("TTFT", "mean"),
}


@dataclass
class LoadCharts:
    by_name: dict[str, Chart] = field(
        default_factory=lambda: {name: Chart(name, title) for name, title in _TITLES.items()}
    )

    @property
    def charts(self) -> list[Chart]:
        return [chart for chart in self.by_name.values() if chart.curves]

    def add(self, seconds: float, values: dict[str, float]) -> None:
        for name, (chart, label) in _CURVES.items():
            if name in values:
                self.by_name[chart].curves.setdefault(label, Curve()).add(seconds, values[name])
