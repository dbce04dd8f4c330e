"""An estimate as text: its headline, memory against capacity, and where the time goes."""

import textwrap
from itertools import accumulate

from rich.text import Text

from engines.simulator import bottleneck
from engines.simulator.estimate import Estimate
from engines.simulator.memory import Memory
from profiles.estimating.cases import Forecast
from profiles.estimating.varying import Variant
from tui_app import forecast_words as words
from tui_app import wording
from tui_app.widgets.text import one_line

# Each part has a fill of its own, so that colour is not the only signal.
_LOOKS = (
    ("█", "blue"),
    ("▓", "cyan"),
    ("▒", "magenta"),
    ("░", "green"),
    ("#", "yellow"),
    ("=", "bright_black"),
)
_LIMIT = "│"
_ROOM_FOR_NAMES = 75
_LEAST_SHARE = 0.005


def verdict(estimate: Estimate) -> Text:
    return one_line(f"{'✓' if estimate.fits else '✗'} {words.fit(estimate)}", _colour(estimate))


def overview(forecast: Forecast, width: int, height: int) -> list[Text]:
    """Memory gets the rows that are left, and is never left out."""
    estimate = forecast.estimate
    head = [
        verdict(estimate),
        Text(" · ".join([words.step(estimate), *words.timing(estimate)]), "bold"),
        Text(words.budget(estimate)),
    ]
    closing = _wrapped(bottleneck.describe(estimate), width)
    notes = [line for note in forecast.notes for line in _wrapped(f"! {note}", width, "yellow")]
    spent = time(estimate, width)
    fixed = len(head) + len(closing) + len(notes) + len(spent) + 4
    if height - fixed > min(len(estimate.stages), 4):
        bars = memory(estimate, width, height - fixed)
        model = Text(f"{words.layout(estimate.run)} · {words.model(estimate.run)}", "dim")
        return [*head, model, Text(), *bars, Text(), *spent, Text(), *closing, *notes]
    spare = height - len(head) - len(closing) - min(len(estimate.stages), 4) - 2
    if spare >= len(notes):
        closing += notes
    else:
        closing += [one_line(f"! {note}", "yellow") for note in forecast.notes[:1]]
    bars = memory(estimate, width, height - len(head) - len(closing) - 1)
    return [*head, *bars, _shares(estimate, width), *closing]


def memory(estimate: Estimate, width: int, height: int) -> list[Text]:
    """A bar for each pipeline rank or, with too many, for the fullest of each few."""
    stages, usable = estimate.stages, estimate.scenario.usable_bytes
    together = -(-len(stages) // max(height - 1, 1))
    spans = [range(len(stages))[at : at + together] for at in range(0, len(stages), together)]
    labels = [f"PP {span[0]}" + f"-{span[-1]}" * (len(span) > 1) for span in spans]
    label_width, figure_width = max(map(len, labels)), len(words.gib(estimate.peak))
    room = max(width - label_width - figure_width - 9, 4)
    scale = room / max(usable, estimate.peak)
    lines = []
    for label, span in zip(labels, spans, strict=True):
        fullest = max((stages[rank] for rank in span), key=sum)
        bar = _stacked(fullest, scale)
        bar.pad_right(room - len(bar))
        limit, is_over = round(usable * scale), fullest.peak > usable
        figure = f" {words.gib(fullest.peak):>{figure_width}} GiB" + " ✗" * is_over
        lines.append(
            Text.assemble(
                (f"{label:<{label_width}} ", "dim"),
                bar[:limit],
                (_LIMIT, "bold red"),
                bar[limit:],
                (figure, "bold red" if is_over else ""),
            )
        )
    return [*lines, _legend(width)]


def _stacked(stage: Memory, scale: float) -> Text:
    bar = Text()
    for end, (fill, colour) in zip(accumulate(stage), _LOOKS, strict=True):
        bar.append(fill * (round(end * scale) - len(bar)), colour)
    return bar


def _names(width: int) -> tuple[str, ...]:
    short = ("wts", "grads", "optim", "acts", "logits", "buf")
    return Memory._fields if width >= _ROOM_FOR_NAMES else short


def _legend(width: int) -> Text:
    looks = zip((*_LOOKS, (_LIMIT, "bold red")), (*_names(width), "usable"), strict=True)
    return Text(" ").join(Text.assemble(look, (f" {name}", "dim")) for look, name in looks)


def memory_table(estimate: Estimate, width: int) -> list[Text]:
    """Every rank's parts in figures, and then its bar."""
    rows = [["PP", "GiB", *_names(width)]]
    rows += [
        [str(n), *map(words.gib, (sum(each), *each))] for n, each in enumerate(estimate.stages)
    ]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, sizes)) for row in rows]
    bars = memory(estimate, width, len(estimate.stages) + 1)
    return [verdict(estimate), Text(lines[0], "dim"), *map(Text, lines[1:]), Text(), *bars]


def time(estimate: Estimate, width: int) -> list[Text]:
    parts = _parts(estimate)
    room, most = max(width - 32, 1), parts[0][1]
    return [
        Text.assemble(
            f"{label:<16}{share:>4.0%} ",
            (f"{words.seconds(share * estimate.step_s):>7} s ", "dim"),
            ("■" * round(room * share / most), "cyan"),
        )
        for label, share in parts
    ]


def compared(variants: list[Variant], width: int) -> Text:
    """For values with no order, which a line would only pretend to have."""
    label_width = max(len(each.label) for each in variants)
    room, most = width - label_width - 34, max(each.estimate.tokens_per_s for each in variants)
    return Text("\n").join(
        Text.assemble(
            one_line(f"{label:<{label_width}}", "bold" if is_current else ""),
            (f" {words.gib(found.peak):>6} GiB {'✓' if found.fits else '✗'}", _colour(found)),
            f" {wording.number(found.tokens_per_s):>7} tokens/s ",
            ("■" * round(room * found.tokens_per_s / most), "cyan"),
        )
        for label, found, is_current in variants
    )


def _colour(estimate: Estimate) -> str:
    return "green" if estimate.fits else "red"


def _shares(estimate: Estimate, width: int) -> Text:
    named = [f"{label} {share:.0%}" for label, share in _parts(estimate)]
    while len(line := " · ".join(named)) > width and len(named) > 1:
        named.pop()
    return Text(line, "cyan")


def _parts(estimate: Estimate) -> list[tuple[str, float]]:
    times = sorted(estimate.times._asdict().items(), key=lambda part: -part[1])
    shares = ((bottleneck.LABELS[name], seconds / estimate.step_s) for name, seconds in times)
    return [(label, share) for label, share in shares if share >= _LEAST_SHARE]


def _wrapped(text: str, width: int, style: str = "") -> list[Text]:
    return [one_line(line, style) for line in textwrap.wrap(text, max(width, 10))]
