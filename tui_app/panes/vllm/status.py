"""The line that says how far a sweep has come, or where a server listens."""

from rich.text import Text

from engines.jobs.job import Job
from profiles.estimating.serving.load_tests import LoadSummary
from profiles.kinds.vllm.monitoring import Server, VllmSnapshot
from tui_app import wording
from tui_app.panes.vllm.points import rate_text
from tui_app.widgets.text import one_line

_BAR = 12


def of(snapshot: VllmSnapshot) -> list[Text]:
    if snapshot.server:
        return _server(snapshot.server, snapshot.job)
    return [_sweep(snapshot)] if snapshot.results or snapshot.progress else []


def of_load(load: LoadSummary | None) -> list[Text]:
    if not (load and load.has_limits and load.measured):
        return []
    if not (best := next(iter(load.best.values()), None)):
        return [one_line(f"✗ No load so far is within {load.limits_text}", "yellow")]
    rate = f"{rate_text(best.output_tokens_per_s)} output tokens/s"
    return [one_line(f"★ {best.batch} users, {rate}, within {load.limits_text}", "green")]


def _sweep(snapshot: VllmSnapshot) -> Text:
    line, progress = Text(), snapshot.progress
    if progress and progress.total:
        filled = round(_BAR * progress.done / progress.total)
        line = Text.assemble("━" * filled, ("┄" * (_BAR - filled), "dim"))
        line.append(f" {progress.done} of {progress.total} points", "bold")
    else:
        line.append(f"{len(snapshot.results)} point{'s' * (len(snapshot.results) != 1)}", "bold")
    if failed := sum(result.state in ("failed", "missing") for result in snapshot.results):
        line.append(f", {failed} failed", "red")
    if progress and progress.done < progress.total:
        if not snapshot.job.is_live:
            line.append(" · c resumes")
        elif progress.left_s is not None:
            line.append(f" · about {wording.duration(progress.left_s)} left")
    return line.append_text(one_line(f" · {snapshot.folder}" if snapshot.folder else "", "dim"))


def _server(server: Server, job: Job) -> list[Text]:
    since = f" since {server.since}" if server.since else ""
    where = f" on {job.place}" if job.place and not job.runs_here else ""
    if job.is_only_a_log or not job.is_live:
        return [one_line(f"Served at {server.address}{where}")] if server.is_ready else []
    if not server.is_ready:
        return [Text("… Starting: not ready for requests yet", "yellow")] * (job.state == "running")
    source = f"Plots from the log, not /metrics: {server.problem}" if server.problem else ""
    ready = one_line(f"✓ Ready at {server.address}{where}{since}", "bold green")
    return [ready, one_line(source, "dim")] if source else [ready]
