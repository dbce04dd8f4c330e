"""Fits the serving estimate's constants, and gives its errors on families that it has not seen.

python -m benchmarks.serving_fit [--rows]
"""

import json
import math
import statistics
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from engines.models import reading
from engines.serving import deployment
from engines.serving.estimate import Estimate
from engines.serving.memory import GIB
from engines.serving.storage import ServedModel
from engines.serving.traffic import ROUNDS, Traffic
from engines.serving.tuning import MemoryTuning, SpeedTuning
from engines.simulator.hardware import GPUS
from engines.vllm import arguments, release

DATA = Path(__file__).parents[1] / "tests/data/serving"
# What physics and vLLM's source suggest. The fit is drawn towards these.
PRIORS: dict[str, Any] = {
    "memory_tuning": MemoryTuning(4, 9.5, 16, 0.26, 1.8, 1),
    "speed_tuning": SpeedTuning(
        0.8, 0.6, 0.45, 0.4, 0.45, 0.6, 0.7, 5, 30, 10, 20, 10, 3, 2000, 20
    ),
}
FIGURES = {
    "memory_tuning": {"kv_gib": 10, "kv_tokens": 10},
    "speed_tuning": {"tpot_ms": 2, "ttft_ms": 1},
}
PRIOR_WEIGHT = 0.7
# Rows that name no version, by the dates in their notes.
VERSIONS = {"llmd-doc": "0.11", "blog": "0.19", "kimi-k2-thinking": "0.11", "dp-ep": "0.21"}
LATEST = "0.27"
FAMILIES = "gpt-oss minimax kimi deepseek qwen llama gemma".split()


@dataclass
class Row:
    fields: dict[str, Any]
    estimate: Estimate

    @property
    def family(self) -> str:
        return next(name for name in FAMILIES if name in self.fields["model"].lower())

    def predicted(self, **tunings: Any) -> dict[str, float]:
        estimate, fields = replace(self.estimate, **tunings), self.fields
        vars(estimate)["stages"] = self.estimate.stages  # which no constant changes
        if "load" not in fields:
            memory = estimate.memory
            sizes = {"weights_gib": memory.weights / GIB, "kv_gib": memory.cache / GIB}
            return {**sizes, "kv_tokens": memory.tokens}
        mean = (1 + fields.get("length_floor", 1)) / 2
        prompt, output = (round(fields[name] * mean) for name in ("input_len", "output_len"))
        rounds = 1 if fields["load"] == "burst" else ROUNDS
        found = estimate.latency(Traffic(prompt, output, fields["concurrency"], rounds))
        times = {"ttft_ms": found.ttft_s * 1000, "tpot_ms": found.tpot_s * 1000}
        return {**times, "output_tokens_per_s": found.output_tokens_per_s}

    def ratios(self, **tunings: Any) -> dict[str, float]:
        figures = self.predicted(**tunings).items()
        return {name: value / self.fields[name] for name, value in figures if name in self.fields}


@cache
def served(name: str) -> ServedModel:
    entries = reading.entries_of(DATA / f"configs/{name.replace('/', '--')}.json")
    return ServedModel.of(reading.read(entries), entries | entries.get("text_config", {}))


def rows() -> list[Row]:
    found = []
    for fields in map(json.loads, (DATA / "measured.jsonl").read_text().splitlines()):
        usual = next((v for part, v in VERSIONS.items() if part in fields["id"]), LATEST)
        version = release.version_of(fields["engine"].partition(" ")[2] or usual)
        assert version
        given = arguments.parse(tuple(fields["args"]), release.Release(version, "stated"), "serve")
        gpu = GPUS.get(fields["gpu"]) or replace(
            GPUS["H100-SXM"], name=fields["gpu"], memory_gib=fields["gpu_gib"]
        )
        model = served(fields["model"])
        settings = deployment.of(given, gpu, model.model.max_positions)
        found.append(Row(fields, Estimate(model, settings, gpu)))
    return found


def fit(seen: list[Row], which: str) -> Any:
    """Gauss-Newton on logarithms, with less weight on the rows that are far off."""
    prior, weights = PRIORS[which], FIGURES[which]
    seen = [row for row in seen if weights.keys() & row.fields]

    def tuning(logs: Any) -> Any:
        return type(prior)(*map(float, np.array(prior) * np.exp(logs)))

    def residuals(logs: Any) -> Any:
        ratios = (row.ratios(**{which: tuning(logs)}) for row in seen)
        return np.array(
            [
                next(weights[n] * math.log(max(r[n], 0.01)) for n in names if n in r)
                for r in ratios
                for names in ([[*weights]] if which == "memory_tuning" else [[n] for n in weights])
            ]
        )

    logs, unit = np.zeros(len(prior)), np.eye(len(prior))
    for _ in range(10):
        now = residuals(logs)
        slopes = np.array([(residuals(logs + 0.01 * step) - now) / 0.01 for step in unit]).T
        trust = 1 / np.hypot(1, now / 0.2)
        left = slopes.T @ (slopes * trust[:, None]) + (PRIOR_WEIGHT**2 + 0.2) * unit
        logs -= np.linalg.solve(left, slopes.T @ (trust * now) + PRIOR_WEIGHT**2 * logs)
    return tuning(logs)


def left_out(every: list[Row]) -> dict[str, dict[str, float]]:
    """Each row's ratios to its measurements, by a fit without its family."""
    ratios: dict[str, dict[str, float]] = {}
    for family in {row.family for row in every}:
        others = [row for row in every if row.family != family]
        tunings = {"memory_tuning": fit(others, "memory_tuning")}
        if any("load" in row.fields for row in every if row.family == family):
            tunings["speed_tuning"] = fit(others, "speed_tuning")
        ratios |= {r.fields["id"]: r.ratios(**tunings) for r in every if r.family == family}
    return ratios


def summary(title: str, ratios: list[dict[str, float]]) -> None:
    print(title)
    for name in dict.fromkeys(name for each in ratios for name in each):
        found = [each[name] for each in ratios if name in each]
        factors = sorted(max(r, 1 / max(r, 1e-9)) for r in found)
        median = statistics.median(abs(r - 1) for r in found)
        tenth = factors[math.ceil(0.9 * len(factors)) - 1]
        print(f"  {name:20} {len(found):3} rows  median {median:6.1%}  9 in 10 within x{tenth:.2f}")


def main() -> None:
    every = rows()
    for which in PRIORS:
        print({name: float(f"{v:.3g}") for name, v in fit(every, which)._asdict().items()})
    summary("With the constants as shipped", [row.ratios() for row in every])
    unseen = left_out(every)
    summary("With each family left out", [*unseen.values()])
    closed = [row for row in every if "InferenceX" in row.fields["source"]]
    summary("Of those, InferenceX's", [unseen[row.fields["id"]] for row in closed])
    for family in FAMILIES:
        summary(family, [unseen[row.fields["id"]] for row in every if row.family == family])
    for name, ratios in sorted(unseen.items()) if "--rows" in sys.argv else ():
        print(f"{name:80}", *(f"{key} {ratio:.2f}" for key, ratio in ratios.items()))


if __name__ == "__main__":
    main()
