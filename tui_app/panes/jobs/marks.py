"""What the plots mark along their foot."""

from collections.abc import Iterable

from engines.logs.metrics.alerts import Alert
from profiles.core.monitoring import JobSnapshot
from tui_app.widgets.charts import GREEN, ORANGE, PURPLE, Look, Mark

CHECKPOINT = "checkpoint"
_SAVED, _RESTARTED, _ALERTED = (
    Look(GREEN, "▪"),
    Look(f"bold {PURPLE}", "↻"),
    Look(f"bold {ORANGE}", "!"),
)


def of(snapshot: JobSnapshot) -> list[Mark]:
    return [
        *(Mark(step, _SAVED, CHECKPOINT) for step in snapshot.checkpoints),
        *(Mark(step, _RESTARTED, "restart") for step in snapshot.restarts),
        *of_alerts(snapshot.alerts),
    ]


def of_alerts(alerts: Iterable[Alert]) -> list[Mark]:
    return [Mark(each.step, _ALERTED, f"alert: {each.kind}") for each in alerts if each.step]
