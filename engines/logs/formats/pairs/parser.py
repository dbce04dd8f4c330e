"""Steps of torchtitan, verl, slime, ms-swift, Automodel, the Hugging Face Trainer and their like.

A step is a line with a step's number and a loss, a reward or a step time.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from engines.logs.diagnosis.failure import StepOffsets
from engines.logs.formats.pairs import bars, fields, names
from engines.logs.formats.pairs.fields import Fields
from engines.logs.formats.steps import LOSS, StepParser
from engines.logs.io import stamps, text
from engines.logs.io.keywords import Keywords, line_at
from engines.logs.parser import Row
from engines.patterns import Pattern

_LONGEST_LINE = 1 << 20  # a bar is redrawn on one line until the next step is logged
_LONGEST_DRAWING = 32 << 10
_MEASURES = ("loss", "reward", "step_s")
_MAY_BE_A_STEP = re.compile(r"(?i:loss|reward)|timing_s/step|perf/|^\{\"step\"")
# Thousands of ranks' tracebacks name a loss too, but with no number after it.
_WORTH_READING = Pattern(
    rb"(?i:loss|reward)[^ =:\t]*(?: train)?[ =:\t]+(?:[\w.]+\(|\W)*(?:\d|(?i:nan|inf))"
    rb"|timing_s/step|perf/|%\|"
    rb"|(?:otal|training|optimization) steps|Training completed|Final validation|^\{\"step\""
)
_IS_VALIDATION = re.compile(r"(?i:\b(?:val|valid|validate|validation|eval|evaluation|test)\b)")
_TOTAL = re.compile(r"(?:total steps|Total (?:training|optimization) steps ?[:=]) (\d[\d,]{0,14})")
_ENDED = re.compile(r"Training completed|'train_runtime'|Final validation metrics")
_OF_A_ROLLOUT = re.compile(r"\b(?:perf|rollout) (\d{1,12}): \{")  # slime's, beside its steps
_ELAPSED = re.compile(r"elapsed_time.: .(?:(\d+)d )?(?:(\d+)h )?(?:(\d+)m )?(\d+)s")
_SOURCE_OR_SETTINGS = re.compile(r"Namespace\(|\w(?:Arguments|Config|Args)\(|File \"| --\w")
_OF_AN_EPISODE = re.compile(r"(?i:\b(?:done|terminated)\W{1,3}(?:true|false))")  # an agent's step
_SECOND_CELL = re.compile(r"Step \d{1,12} \| (?:Time: )?(\d{1,9}(?:\.\d{1,9})?)s \|")  # prime-rl's
_IN_BRACKETS = re.compile(r"\] {0,3}\[ {0,9}(\d{1,12})/(\d{1,12})\]")  # as in `Epoch: [2] [30/500]`
_MEAN_STEP = "train_speed_s_it"  # ms-swift's, since it started


@dataclass(kw_only=True)
class PairsParser(StepParser):
    keywords = Keywords(
        *b"loss|Loss|LOSS|reward|timing_s/step|perf/|otal steps|training steps".split(b"|"),
        *(b"optimization steps", b"Training completed", b"Final validation", b'{"step"'),
        bars.KEYWORD,
    )
    bar: bars.Bar = field(default_factory=bars.Bar)
    counts_by_bar: bool = False  # its lines name no step
    loss_name: str | None = None  # once a step has had a loss
    step: int | None = None  # the latest
    total: int = 0
    epoch: float = 0
    earlier_epochs: int = 0  # their steps, where each epoch counts from the start
    stamp: float | None = None  # on the latest step's line
    spent: tuple[int, float] | None = None  # steps since the start, and their seconds
    pending: Fields = field(default_factory=dict)  # for the next step

    def feed(self, offset: int, block: bytes) -> StepOffsets:
        singles: list[tuple[int, Row]] = []
        ended_at, bar_at = -1, -1
        # Buffered lines can follow the traceback that ended the run, though they were due earlier.
        due_at: dict[int, int] = {}
        for start, _ in _WORTH_READING.lines(block):
            line = text.with_plain_spaces(text.decode(line_at(block, start, _LONGEST_LINE)))
            bar_at = start if "%|" in line else bar_at
            for row in self.rows(line):
                if bar_at >= 0 and self.counts_by_bar and (self.step or 0) <= self.bar.done:
                    due_at[start] = bar_at
                if singles and singles[-1][1]["iteration"] == row["iteration"]:
                    _merge(singles[-1][1], row)
                else:
                    singles.append((start, row))
            if _ENDED.search(line):
                ended_at = start
                self.bar = bars.Bar()
        steps = self._take_more(offset, block, singles) if singles else StepOffsets()
        self.timing.stamp = self.stamp
        if ended_at > (singles[-1][0] if singles else -1):
            self.timing.is_training = False
        return replace(steps, good=[due_at.get(start, start) for start in steps.good])

    def rows(self, line: str) -> Iterable[Row]:
        if "%|" in line:
            self.bar.read(line)
        if total := _TOTAL.search(line):
            self.total = int(total[1].replace(",", ""))
        for drawing in line.split("\r"):
            if len(drawing) < _LONGEST_DRAWING and _MAY_BE_A_STEP.search(drawing):
                yield from self._rows_of(text.plain(drawing) if "\x1b" in drawing else drawing)

    def _take_more(self, offset: int, block: bytes, singles: list[tuple[int, Row]]) -> StepOffsets:
        """The last block may have ended between two lines about one step."""
        goes_on = self.steps_seen > 0 and singles[0][1]["iteration"] == self.timing.done
        kept = self._rows["iterations"]
        count = len(kept)
        steps = self._take_lines(offset, block, singles)
        if goes_on:
            self.steps_seen -= 1
            again = kept.pop(count) if self.keep_rows else {}
            if count:
                _merge(kept[count - 1], again)
        return steps

    def _rows_of(self, said: str) -> Iterator[Row]:
        if _SOURCE_OR_SETTINGS.search(said) or "train_runtime" in said:
            return
        found = fields.on(said)
        if "loss" not in found and _OF_AN_EPISODE.search(said):
            return
        if rollout := _OF_A_ROLLOUT.search(said):
            found = names.translated({k: v for k, v in found.items() if "_" in k})
            if int(rollout[1]) == self.step:
                yield {"iteration": self.step, "total_iterations": self.total, **found}
            else:
                self.pending |= found
            return
        step, total = self._pop_step(found, said)
        validation = names.first(found, names.VALIDATION)
        if validation is None and "loss" in found and _IS_VALIDATION.search(_before_loss(said)):
            validation = "loss"
        if validation:
            self._validation(self.step if step is None else step, found.pop(validation))
        if (
            "tps" in found and found.get("loss", 0) < 0
        ):  # torchtitan's, on a pipeline stage that has none
            del found["loss"]
        found = names.translated(found)
        if step is not None and not validation:
            self._name_the_loss(found)
        if "step_s" not in found and (seconds := _SECOND_CELL.search(said)):
            found["step_s"] = float(seconds[1])
        is_measured = any(name in found for name in _MEASURES)
        if step is None and "loss" in found and ("{" in said and "learning_rate" in found):
            step = self.bar.step_of_next_line(self.step or 0, self.timing.stride or 1)
            total, self.counts_by_bar = self.bar.total, True
            found |= {"step_s": self.bar.step_s} if self.bar.step_s else {}
        if step is not None and (is_measured or (step == self.step and not validation)):
            yield self._row(step, total, found, said)

    def _name_the_loss(self, found: Fields) -> None:
        if "loss" in found:
            self.loss_name = "loss"
        elif "reward" not in found:
            self.loss_name = self.loss_name or names.likeliest_loss(found)
            if self.loss_name in found:
                found["loss"] = found.pop(self.loss_name)

    def _pop_step(self, found: Fields, said: str) -> tuple[int | None, int]:
        name = names.first(found, (*names.STEP, "eval_step"))
        step = found.get(name or "")
        total = found.get(f"{name}_total") or found.get(names.first(found, names.TOTAL) or "", 0)
        for each in (*names.STEP, *names.TOTAL, "eval_step", "epoch_total"):
            found.pop(each, None)
            found.pop(f"{each}_total", None)
        if step is None and "{" not in said and (count := bars.COUNT.search(said)):
            step, total = int(count[1]), int(count[2])  # the figures are the bar's own
            if "loss" in names.translated(found) and (seconds := bars.step_s(said)):
                found["step_s"] = seconds
        if step is None and (count := _IN_BRACKETS.search(said)):
            step, total = int(count[1]), int(count[2])
        if step is None or not (0 <= step < 1e15 and step == int(step)):
            return None, 0
        return int(step), int(total) if 0 <= total < 1e15 else 0

    def _row(self, step: int, total: int, found: Fields, said: str) -> Row:
        epoch = found.get("epoch", self.epoch)
        if self.step is not None and step + self.earlier_epochs < self.step:
            self.earlier_epochs = self.step if epoch > self.epoch else 0
        if self.earlier_epochs:
            step, total = step + self.earlier_epochs, 0
        self.epoch = epoch if math.isfinite(epoch) else 0
        row: Row = {"iteration": step, "loss": None, "step_s": None}
        row |= {"total_iterations": total or self.total, **self.pending, **found}
        if step != self.step:
            taken = step - self.step if self.step is not None else 0
            by_the_clock = self._seconds_since_last_stamp(said, taken)
            row["step_s"] = row["step_s"] or self._from_the_mean(row, said, taken) or by_the_clock
        self.step, self.pending = step, {}
        return row

    def _seconds_since_last_stamp(self, said: str, taken: int) -> float | None:
        before, self.stamp = self.stamp, stamps.first_stamp(said)
        if before and self.stamp and taken > 0 and self.stamp > before:
            return round((self.stamp - before) / taken, 6)
        return None

    def _from_the_mean(self, row: Row, said: str, taken: int) -> float | None:
        mean, before = row.pop(_MEAN_STEP, None), self.spent
        if not mean or not math.isfinite(mean) or not (elapsed := _ELAPSED.search(said)):
            return None
        if before and taken > 0:
            self.spent = before[0] + taken, (before[0] + taken) * mean
            return round(max(self.spent[1] - before[1], 0) / taken, 6)
        units = zip(elapsed.groups("0"), (86400, 3600, 60, 1), strict=True)
        seconds, step = sum(float(n) * unit for n, unit in units), int(row["iteration"] or 0)
        is_resumed = step * mean - seconds > max(1, mean / 2)
        count = max(1, round(seconds / mean)) if is_resumed else step
        self.spent = count, count * mean
        return mean

    def _validation(self, step: int | None, loss: float) -> None:
        if step is not None:
            row: Row = {"iteration": step, "loss": loss}
            self._keep("validation", row)
            self._plot(LOSS, "validation", row, loss)


def _before_loss(said: str) -> str:
    return said[: said.lower().find("loss")]


def _merge(row: Row, more: Row) -> None:
    row |= {name: value for name, value in more.items() if value is not None}


PARSER = PairsParser
