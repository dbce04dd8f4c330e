"""One measurement and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    unit: str
    limit: float  # on the ratio to the baseline if there is one, else on the value
    baseline: float | None = None

    @property
    def is_met(self) -> bool:
        return self.value / (self.baseline or 1) <= self.limit

    def __str__(self) -> str:
        measured, target = f"{self.value:.3g} {self.unit}".strip(), f"{self.limit:g} {self.unit}"
        if self.baseline:
            measured += f" / {self.baseline:.3g} = {self.value / self.baseline:.3g}x"
            target = f"{self.limit:.3g}x"
        if self.limit == float("inf"):
            return f"{self.name:<34} {measured:<28} no target"
        verdict = "met" if self.is_met else "MISSED"
        return f"{self.name:<34} {measured:<28} at most {target:<15}{verdict}"
