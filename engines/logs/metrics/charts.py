"""What a parser has measured, in the shapes that front ends draw."""

from dataclasses import dataclass, field

from engines.logs.metrics.curve import Curve


@dataclass(frozen=True)
class Progress:
    done: int
    total: int  # 0 if it is not known
    step_s: float | None

    @property
    def left_s(self) -> float | None:
        if self.step_s is None or not self.total:
            return None
        return max(0, self.total - self.done) * self.step_s

    @property
    def is_complete(self) -> bool:
        return 0 < self.total <= self.done


@dataclass(frozen=True)
class ExpertLoad:
    iteration: int
    tokens: dict[int, list[int]]  # by layer number


@dataclass
class Chart:
    name: str  # one short word
    title: str
    curves: dict[str, Curve] = field(default_factory=dict)

    def name_of(self, label: str) -> str:
        return f"{self.title}: {label}"

    def copy(self) -> "Chart":
        return Chart(
            self.name, self.title, {label: Curve([*c.points]) for label, c in self.curves.items()}
        )
