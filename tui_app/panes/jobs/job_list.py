"""Running and past jobs."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from rich.text import Text

from engines.errors import UserError
from engines.jobs import groups
from engines.jobs.groups import Group
from engines.jobs.job import Job
from engines.jobs.labels import Label
from engines.jobs.store import SHORT_ID_LENGTH
from engines.logs.metrics.alerts import Alert
from engines.logs.metrics.charts import Progress
from profiles.actions import attention
from profiles.actions.summaries import JobSummary
from tui_app import job_words, wording
from tui_app.job_words import Status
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
    "alert": ("!", "bold yellow"),
    "early": ("‖", "yellow"),
    "log": ("≡", "dim"),
}
_BAR = 8
_ROOMY = 120  # columns from which the elapsed time, a progress bar and the reason are shown too
_UNREAD = JobSummary()


class JobList(Table):
    """A group is one row, which stands for its running job, and unfolds to a row for each."""

    BINDINGS = [
        key("enter", "fold", "unfold", "Unfold the group, or fold it", first=True),
        key("x", "group('stop')", "stop all", "Stop the whole group", first=True),
        key("C", "compare_group", "compare", "Compare the group's runs", first=True),
        key("r", "group('rerun')", "rerun failed", "Run the group's failed points again"),
        key("D", "group('delete')", "delete all", "Delete the whole group", hint=False),
        key("m", "relabel('name')", "name", "Rename the job", hint=False),
        key("a", "relabel('note')", "note", "Write a note on the job", hint=False),
        key("s", "sift", "find job", "List only the jobs with a name, note or state", hint=False),
        key("exclamation_mark", "needy", "need you", "List the jobs that need you", hint=False),
    ]

    def __init__(self) -> None:
        super().__init__(header=True, classes="panel")
        self.title = "Jobs"
        self.jobs: dict[str, Job] = {}
        self.marked: list[str] = []
        self._summaries: Mapping[str, JobSummary] = {}
        self._alerts: Mapping[str, Alert] = {}
        self._statuses: dict[str, Status] = {}
        self._needy: set[str] = set()
        self._lists_needy = False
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

    def present(
        self, jobs: Iterable[Job], summaries: Mapping[str, JobSummary], alerts: Mapping[str, Alert]
    ) -> None:
        self.jobs, self._summaries, self._alerts = {job.id: job for job in jobs}, summaries, alerts
        for job_id in self._labels.keys() & self.jobs.keys():
            self.jobs[job_id] = replace(self.jobs[job_id], label=self._labels[job_id])
        self._groups = groups.of(job for job in self.jobs.values() if job.group)
        self._statuses = {
            key: job_words.status(job, summaries.get(key, _UNREAD), alerts.get(key))
            for key, job in self.jobs.items()
        }
        self._needy = {
            job.id
            for job in attention.not_seen_to(self.jobs.values())
            if self._statuses[job.id].is_trouble and not job.is_only_a_log
        }
        self._lists_needy &= bool(self._needy)
        self.redraw()

    def select(self, key: str | None) -> None:
        """A job that is folded away is shown by its group."""
        if (job := self.jobs.get(key or "")) and self._is_filtered and key not in self._rows:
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
            self.present([*self.jobs.values()], self._summaries, self._alerts)

        if self.job:
            await self.app.push_screen(experiments.relabel(self.job, what, show))

    async def action_sift(self) -> None:
        how = "Type words of a name, note, group, id, state or cause. Leave it empty to list all."
        await self.app.push_screen(Prompt("Find jobs", how, self._sift, self._wanted))

    def action_needy(self) -> None:
        if not self._needy:
            raise UserError("no job needs you: none has an alert, or has failed in three days")
        self._wanted, self._lists_needy = "", not self._lists_needy
        self.redraw()

    @property
    def _is_filtered(self) -> bool:
        return self._lists_needy or bool(self._wanted)

    def _sift(self, text: str) -> None:
        if text.strip() and not self._matching(text):
            raise UserError("no job has these words")
        self._wanted, self._lists_needy = text.strip(), False
        self.redraw()
        self.on_move()

    def _matching(self, text: str) -> list[str]:
        def matches(job: Job, word: str) -> bool:
            said = self._statuses[job.id]
            about = f"{job.state} {said.words} {said.why}".casefold()
            return word in about or groups.matches(job, word)

        words = text.casefold().split()
        return [key for key, job in self.jobs.items() if all(matches(job, w) for w in words)]

    def _go(self, row: int, direction: int) -> None:
        super()._go(row, direction)
        self._note_place()

    def _note_place(self) -> None:
        self.border_subtitle = f"{self.cursor + 1} of {len(self._keys)}" if self._keys else ""
        if self._is_on_a_group != (self.group is not None):
            self._is_on_a_group = self.group is not None
            self.refresh_bindings()

    def _listed(self) -> dict[str, None]:
        if self._lists_needy:
            return {key: None for key in self.jobs if key in self._needy}
        if self._wanted:
            return dict.fromkeys(self._matching(self._wanted) or self.jobs)
        rows: dict[str, None] = {}
        for job in self.jobs.values():
            group = self._groups.get(job.group or "")
            if group and group.id not in rows and group.id in self._unfolded:
                rows |= dict.fromkeys([group.id, *(each.id for each in group.jobs)])
            rows[group.id if group else job.id] = None
        return rows

    def _heading(self) -> Text:
        if self._wanted:
            return one_line(f"{self.title} · with {self._wanted} · s changes")
        if not (count := len(self._needy)):
            return Text(self.title)
        needy = Text(f"{count} need{'s' * (count == 1)} you", "bold yellow")
        key = "! lists all" if self._lists_needy else f"! lists {'it' if count == 1 else 'them'}"
        return Text.assemble(self.title, " · ", needy, f" · {key}")

    def _widths(self) -> dict[str, int | None]:
        """A column that would be empty is left out."""

        def widest(heading: str, texts: Iterable[str], most: int = 99) -> int:
            found = max(map(len, texts), default=0)
            return found and min(max(found, len(heading)), most)

        roomy, jobs = self.size.width >= _ROOMY, self.jobs.values()
        states = [*(s.words for s in self._statuses.values()), *map(_states, self._groups.values())]
        summaries = [summary for key, summary in self._summaries.items() if key in self.jobs]
        counts = [job_words.counts(summary.progress) for summary in summaries]
        counts += [f"{len(g.points)}/{len(g.points)} runs" for g in self._groups.values()]
        names = (f"{job.name}  {job.label.note}" if job.label.note else job.name for job in jobs)
        progress = widest("Progress", counts)
        widths = {
            "Id": widest("Id", map(_id, jobs)),
            "Name": widest("Name", [*names, *self._groups], 34) + 4 if roomy else None,
            "State": widest("State", [*states, "none"], 34 if roomy else 21) + 2,
            "Progress": progress and progress + (_BAR + 1) * roomy,
            "Loss": widest("Loss", map(job_words.loss, summaries)),
            "Started": 12 if roomy else 7,
            "Elapsed": 7 * roomy,
            "Why": None if roomy else 0,
        }
        return {heading: width for heading, width in widths.items() if width != 0}

    def redraw(self) -> None:
        self.border_title, widths = self._heading(), self._widths()
        jobs, grouped, headings = self.jobs, self._groups, list(widths)

        def cells(key: str) -> tuple[Text, ...]:
            own = self._cells(jobs[key]) if key in jobs else self._group_cells(grouped[key])
            return tuple(own.get(heading, Text()) for heading in headings)

        self.show(list(widths.items()), LazyRows(self._listed(), cells))
        self._note_place()

    def _group_cells(self, group: Group) -> dict[str, Text]:
        points, roomy = group.points, self.size.width >= _ROOMY
        mark, colour = _LOOKS[next(iter(group.counts))]
        ended = Progress(sum(not job.is_live for job in points), len(points), None)
        is_marked = points[0].id in self.marked
        name = f"{'▾' if group.id in self._unfolded else '▸'} {group.id[: -SHORT_ID_LENGTH - 1]}"
        return {
            "Id": one_line(group.id[-SHORT_ID_LENGTH:], "dim"),
            "Name": one_line("● " * is_marked + name, "bold"),
            "State": Text(f"{mark} {_states(group)}", "red" if group.failed else colour),
            "Progress": _progress(ended, with_bar=roomy) + Text(" runs"),
            "Started": Text(job_words.started(group.jobs[0], is_brief=not roomy)),
        }

    def _cells(self, job: Job) -> dict[str, Text]:
        summary, status = self._summaries.get(job.id, _UNREAD), self._statuses[job.id]
        (mark, colour), record, roomy = _LOOKS[status.look], job.record, self.size.width >= _ROOMY
        return {
            "Id": one_line(_id(job), "dim"),
            "Name": Text.assemble(
                "  " * bool(job.group and not self._is_filtered),
                ("● " * (job.id in self.marked), "bold"),
                "↳ " * bool(record and record.continues),
                one_line(job.name),
                one_line(f"  {job.label.note}" if job.label.note else "", "dim"),
            ),
            "State": one_line(f"{mark} {status.words}", colour),
            "Progress": _progress(summary.progress, with_bar=roomy) if summary.progress else Text(),
            "Loss": Text(job_words.loss(summary)),
            "Started": Text(job_words.started(job, is_brief=not roomy)),
            "Elapsed": Text(wording.duration(job.elapsed_s)),
            "Why": one_line(status.why, "" if job.id in self._needy else "dim"),
        }


def _states(group: Group) -> str:
    """Failures stay in sight."""
    (state, count), *_ = group.counts.items()
    failed = f", {len(group.failed)} ✗" * bool(group.failed and state not in ("failed", "lost"))
    return f"{count} {state}{failed}"


def _id(job: Job) -> str:
    return job.id[-SHORT_ID_LENGTH:] if job.own_folder else job.slurm_id or ""


def _progress(progress: Progress, *, with_bar: bool) -> Text:
    filled = round(min(1, progress.done / progress.total) * _BAR) if progress.total else 0
    bar = ("━" * filled, ("┄" * (_BAR - filled), "dim"), " ") if with_bar else ()
    return Text.assemble(*bar, job_words.counts(progress))
