"""Running and past jobs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from rich.text import Text

from engines.errors import UserError
from engines.jobs import groups
from engines.jobs.groups import Group
from engines.jobs.job import Job
from engines.jobs.labels import Label
from engines.jobs.store import SHORT_ID_LENGTH
from engines.logs.metrics.charts import Progress
from tui_app import wording
from tui_app.panes.jobs.compare import Comparison
from tui_app.widgets.dialogs import Prompt, carry_out
from tui_app.widgets.keys import key
from tui_app.widgets.table import LazyRows, Table
from tui_app.widgets.text import one_line

_LOOKS = {
    "queued": ("…", "yellow"),
    "running": ("▶", "cyan"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "stopped": ("■", "yellow"),
    "lost": ("?", "magenta"),
}
_BAR = 16
_COUNTS = 13
_ROOMY = 120  # columns from which the start time, host and a progress bar are shown too


class JobList(Table):
    """A group is one row, which stands for its running job, and unfolds to a row for each."""

    BINDINGS = [
        key("enter", "fold", "fold", "Unfold the group, or fold it", first=True),
        key("x", "group('stop')", "stop all", "Stop the whole group", first=True),
        key("C", "compare_group", "compare", "Compare the group's runs", first=True),
        key("r", "group('rerun')", "rerun failed", "Run the group's failed points again"),
        key("D", "group('delete')", "delete all", "Delete the whole group", hint=False),
        key("m", "relabel('name')", "name", "Rename the job", hint=False),
        key("a", "relabel('note')", "note", "Write a note on the job", hint=False),
        key("s", "sift", "find job", "List only the jobs with a name or note", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__(header=True, classes="panel")
        self.border_title = "Jobs"
        self.jobs: dict[str, Job] = {}
        self.marked: list[str] = []
        self._progress: dict[str, Progress | None] = {}
        self._groups: dict[str, Group] = {}
        self._unfolded: set[str] = set()
        self._wanted, self._is_on_a_group = "", False
        self._labels: dict[str, Label] = {}  # given here: a job that has ended is not read again

    @property
    def job(self) -> Job | None:
        if (group := self.group) is None:
            return self.jobs.get(self.current or "")
        state = next(iter(group.counts))
        return next(job for job in group.points if job.state == state)

    @property
    def group(self) -> Group | None:
        return self._groups.get(self.current or "")

    def present(self, jobs: Iterable[Job], progress: dict[str, Progress | None]) -> None:
        self.jobs, self._progress = {job.id: job for job in jobs}, progress
        for job_id in self._labels.keys() & self.jobs.keys():
            self.jobs[job_id] = replace(self.jobs[job_id], label=self._labels[job_id])
        self._groups = groups.of(job for job in self.jobs.values() if job.group)
        self.redraw()

    def select(self, key: str | None) -> None:
        """A job that is folded away is shown by its group."""
        if (job := self.jobs.get(key or "")) and self._wanted and key not in self._rows:
            self._sift("")
        super().select(job.group if job and key not in self._rows else key)

    def toggle_mark(self, job_id: str) -> None:
        ids = [job.id for job in self.group.points] if self.group else [job_id]
        is_marked = ids[0] in self.marked
        self.marked = [each for each in self.marked if each not in ids] + ids * (not is_marked)
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "compare_group":
            return self.group is not None and not self.marked
        if action in ("fold", "group"):
            return self.group is not None
        return action != "relabel" or (self.job is not None and self.group is None)

    def action_fold(self) -> None:
        self._unfolded ^= {self.current or ""}
        self.redraw()

    async def action_group(self, what: str) -> None:
        from tui_app.panes.jobs import experiments

        ask = partial(experiments.stop, self.app) if what == "stop" else getattr(experiments, what)
        await carry_out(self.app, partial(ask, self.group))

    async def action_compare_group(self) -> None:
        if self.group:
            await self.app.push_screen(Comparison(self.group.points))

    async def action_relabel(self, what: str) -> None:
        from tui_app.panes.jobs import experiments

        def show(job: Job) -> None:
            self._labels[job.id] = job.label
            self.present([*self.jobs.values()], self._progress)

        if self.job:
            await self.app.push_screen(experiments.relabel(self.job, what, show))

    async def action_sift(self) -> None:
        how = "Words of a name, note, group or id. Nothing lists them all."
        await self.app.push_screen(Prompt("Find jobs", how, self._sift, self._wanted))

    def _sift(self, text: str) -> None:
        if text.strip() and not any(groups.matches(job, text) for job in self.jobs.values()):
            raise UserError("no job has these words")
        self._wanted = text.strip()
        self.border_title = one_line(
            f"Jobs with {self._wanted} · s changes" if self._wanted else "Jobs"
        )
        self.redraw()
        self.on_move()

    def _go(self, row: int, direction: int) -> None:
        super()._go(row, direction)
        self._note_place()

    def _note_place(self) -> None:
        self.border_subtitle = f"{self.cursor + 1} of {len(self._keys)}" if self._keys else ""
        if self._is_on_a_group != (self.group is not None):
            self._is_on_a_group = self.group is not None
            self.refresh_bindings()

    def _listed(self) -> dict[str, None]:
        if self._wanted:
            found = {
                key: None for key, job in self.jobs.items() if groups.matches(job, self._wanted)
            }
            return found or dict.fromkeys(self.jobs)
        rows: dict[str, None] = {}
        for job in self.jobs.values():
            group = self._groups.get(job.group or "")
            if group and group.id not in rows and group.id in self._unfolded:
                rows |= dict.fromkeys([group.id, *(each.id for each in group.jobs)])
            rows[group.id if group else job.id] = None
        return rows

    def redraw(self) -> None:
        roomy = self.size.width >= _ROOMY
        unusual = [wording.state(job) for job in self.jobs.values() if job.is_live or job.reason]
        unusual += map(_states, self._groups.values())
        state = min(max([14, *(len(said) + 2 for said in unusual)]), 36 if roomy else 22)
        ids = max([SHORT_ID_LENGTH, *(len(_id(j)) for j in self.jobs.values() if not j.own_folder)])
        widths = {"Id": ids, "Name": None, "State": state, "Elapsed": 7}
        widths |= {"Progress": _COUNTS + (_BAR + 1) * roomy, "Left": 7}
        widths |= {"Started": 16, "Host": 16} if roomy else {}
        jobs, grouped, headings = self.jobs, self._groups, list(widths)

        def cells(key: str) -> tuple[Text, ...]:
            own = self._cells(jobs[key]) if key in jobs else self._group_cells(grouped[key])
            return tuple(own.get(heading, Text()) for heading in headings)

        self.show(list(widths.items()), LazyRows(self._listed(), cells))
        self._note_place()

    def _group_cells(self, group: Group) -> dict[str, Text]:
        points, record = group.points, group.jobs[0].record
        mark, colour = _LOOKS[next(iter(group.counts))]
        ended = Progress(sum(not job.is_live for job in points), len(points), None)
        is_marked = points[0].id in self.marked
        name = f"{'▾' if group.id in self._unfolded else '▸'} {group.id[: -SHORT_ID_LENGTH - 1]}"
        return {
            "Id": one_line(group.id[-SHORT_ID_LENGTH:], "dim"),
            "Name": one_line("● " * is_marked + name, "bold"),
            "State": Text(f"{mark} {_states(group)}", "red" if group.failed else colour),
            "Progress": _progress(ended, with_bar=self.size.width >= _ROOMY) + Text(" runs"),
            "Started": Text(wording.moment(record.created) if record else ""),
        }

    def _cells(self, job: Job) -> dict[str, Text]:
        mark, colour = ("≡", "dim") if job.is_only_a_log else _LOOKS[job.state]
        progress, record = self._progress.get(job.id), job.record
        return {
            "Id": one_line(_id(job), "dim"),
            "Name": Text.assemble(
                "  " * bool(job.group and not self._wanted),
                ("● " * (job.id in self.marked), "bold"),
                "↳ " * bool(record and record.continues),
                one_line(job.name),
                one_line(f"  {job.label.note}" if job.label.note else "", "dim"),
            ),
            "State": one_line(f"{mark} {wording.state(job)}", colour),
            "Elapsed": Text(wording.duration(job.elapsed_s)),
            "Progress": _progress(progress, with_bar=self.size.width >= _ROOMY)
            if progress
            else Text(),
            "Left": Text(wording.duration(progress.left_s) if progress and job.is_live else ""),
            "Started": Text(wording.moment(record.created) if record and record.created else ""),
            "Host": one_line(job.place),
        }


def _states(group: Group) -> str:
    """Failures stay in sight."""
    (state, count), *_ = group.counts.items()
    failed = f", {len(group.failed)} ✗" * bool(group.failed and state not in ("failed", "lost"))
    return f"{count} {state}{failed}"


def _id(job: Job) -> str:
    return job.id[-SHORT_ID_LENGTH:] if job.own_folder else job.slurm_id or ""


def _progress(progress: Progress, *, with_bar: bool) -> Text:
    if not progress.total:
        return Text(str(progress.done))
    share = min(1, progress.done / progress.total)
    counts = f"{progress.done}/{progress.total}"
    label = counts if len(counts) <= _COUNTS else f"{share:.1%}"
    filled = round(share * _BAR)
    bar = ("━" * filled, ("┄" * (_BAR - filled), "dim"), " ") if with_bar else ()
    return Text.assemble(*bar, label)
