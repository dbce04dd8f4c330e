"""What is known of a job's routing, from the best sources that it has."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.errors import UserError
from engines.jobs import lookup
from engines.jobs.job import Job
from engines.logs.formats import registry
from engines.logs.io.file import open_log
from engines.logs.metrics.alerts import Alert
from engines.logs.parser import LogParser
from engines.megatron import argument_dump, destinations, parameters, stages
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.routing import collapse, ranks, sources
from engines.routing.history import Balance, Counts, Measure
from engines.routing.ranks import RankLoad
from profiles.core.profile import profile_of

_HEAD = 8 << 20  # of a log, in which its arguments are looked for
_SKEW_S = 120
_FILES_EVERY_S = 3
_LOG, _PROBE, _TRACES, _EVENTS = "the log", "the probe", "routing traces", "TensorBoard"
FOR_COUNTS = "guard.probe = true counts each expert's tokens"
FOR_LOSSES = "--moe-per-layer-logging with --tensorboard-dir gives each layer's aux loss"


@dataclass(frozen=True)
class Routing:
    step: int = 0  # of `tokens`
    tokens: Counts = field(default_factory=dict)
    max_violation: Measure = field(default_factory=Measure)
    dead_experts: Measure = field(default_factory=Measure)
    aux_loss: Measure = field(default_factory=Measure)
    moe_layers: list[int] = field(default_factory=list)  # by the job's settings
    ranks: RankLoad | None = None
    experts_share: float | None = None  # of the model's arithmetic
    sources: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what would give more
    alerts: list[Alert] = field(default_factory=list)
    is_behind: bool = False

    @property
    def layers(self) -> list[int]:
        """Those of which something is known."""
        return sorted({*self.tokens, *self.aux_loss.layers})

    def rows(self) -> list[dict[str, Any]]:
        dead = self.dead_experts.latest
        return [
            {
                "layer": layer,
                "aux_loss": self.aux_loss.latest(layer),
                "max_violation": self.max_violation.latest(layer),
                "dead_experts": None if (count := dead(layer)) is None else int(count),
            }
            for layer in sorted({*self.layers, *self.moe_layers})
        ]


@dataclass
class _Settings:
    run: MegatronConfig
    path_of: Callable[[str], Path | None]

    def word(self, flag: str) -> str | None:
        word = next(iter(self.run.given.get(flag, [])), None)
        return word if isinstance(word, str) else None

    def folder(self, flag: str) -> Path | None:
        return self.path_of(name) if (name := self.word(flag)) else None


class RoutingReader:
    """Follows a job, and those that it continues. It looks once the job has logged a step."""

    def __init__(self) -> None:
        self._settings: _Settings | None = None
        self._sources: dict[tuple[str, Path], sources.Source] = {}
        self._balances: dict[str, Balance] = {}
        self._unusable: list[str] = []
        self._segments: list[Job] = []
        self._last = Routing()
        self._looked: tuple[float, object] = (-math.inf, None)

    def poll(self, job: Job, parser: LogParser, seconds: float = math.inf) -> Routing:
        trainer = registry.trainer_of(parser)
        if trainer is None or not (trainer.steps_seen or trainer.expert_load):
            return self._last
        state, now = (trainer.timing.end, trainer.expert_load, job.state), time.monotonic()
        is_recent = now - self._looked[0] < _FILES_EVERY_S
        is_quiet = state == self._looked[1] or not self._balances.keys() <= {_LOG}
        if is_recent and is_quiet and job.is_live and not self._last.is_behind:
            return self._last
        self._looked = now, state
        if self._settings is None:
            self._settings, self._segments = _settings_of(job), lookup.segments(job)[:-1]
        in_log = trainer.expert_load or any("loss_layer_" in name for name in trainer.columns)
        for segment in (*self._segments, job):
            self._find_sources(segment, self._settings, is_in_the_log=bool(in_log))
        is_behind = any(
            source.read(self._balances.setdefault(name, Balance()), now + seconds)
            for (name, _), source in self._sources.items()
        )
        self._last = self._summary(self._settings.run, trainer.timing.total, is_behind)
        return self._last

    def _find_sources(self, job: Job, settings: _Settings, *, is_in_the_log: bool) -> None:
        found, run = self._sources, settings.run
        if is_in_the_log:
            found.setdefault((_LOG, job.log), sources.Log(job.log))
        if job.own_folder and (counts := job.folder.path / "guard/experts").is_dir():
            found.setdefault((_PROBE, counts), sources.Probe(counts))
        if "moe-per-layer-logging" in run.given and (folder := settings.folder("tensorboard-dir")):
            first = (self._segments or [job])[0]
            since = first.record.created - _SKEW_S if first.record and first.own_folder else 0
            events = found.setdefault((_EVENTS, folder), sources.Events(folder, since))
            assert isinstance(events, sources.Events)
            events.until = math.inf if job.is_live else job.ended or math.inf
        if (folder := settings.folder("moe-routing-trace-path")) and not self._unusable:
            if (_TRACES, folder) not in found and (firsts := self._first_layers(run)):
                found[_TRACES, folder] = sources.Traces(folder, run.experts, run.ranks, firsts)
            if isinstance(traces := found.get((_TRACES, folder)), sources.Traces):
                traces.is_live = job.is_live

    def _first_layers(self, run: MegatronConfig) -> list[int]:
        with suppress(Undecided):
            if run.pp == 1:
                return [1]
            if run.vpp == 1:
                return [own[0].first_layer + 1 for own in stages.split(run)]
        self._unusable.append("its routing traces do not tell the virtual stages' layers apart")
        return []

    def _summary(self, run: MegatronConfig, total_steps: int, is_behind: bool) -> Routing:
        every = sorted(self._balances.items(), key=lambda pair: pair[0] == _TRACES)
        counter, counted = next(((n, b) for n, b in every if b.tokens), ("", Balance()))
        logger, logged = next(((n, b) for n, b in every if b.aux_loss.layers), ("", Balance()))
        joined = Balance(
            counted.step,
            dict(sorted(counted.tokens.items())),
            counted.max_violation.copy(),
            counted.dead_experts.copy(),
            logged.aux_loss.copy(),
        )
        load, share, layers = None, None, list[int]()
        with suppress(Undecided):
            load = ranks.of(joined.tokens, run.ep)
        with suppress(Undecided):
            layers = [number for number, is_moe in enumerate(run.moe_layers, 1) if is_moe]
            share = _experts_share(run)
        top_k = None
        with suppress(Undecided):
            top_k = run.moe_router_topk
        return Routing(
            **vars(joined),
            moe_layers=layers,
            ranks=load,
            experts_share=share,
            sources=[*dict.fromkeys(filter(None, [counter, logger]))],
            notes=[*self._unusable, *[FOR_COUNTS] * (not counter), *[FOR_LOSSES] * (not logger)],
            alerts=[] if is_behind else collapse.alerts(joined, top_k, total_steps),
            is_behind=is_behind,
        )


def _experts_share(run: MegatronConfig) -> float:
    """Of the weights that a token is multiplied by, in the layers."""
    moe = sum(run.moe_layers)
    routed = moe * run.moe_router_topk * parameters.routed_expert(run)
    rest = moe * parameters.apart_from_experts(run, moe=True)
    rest += (run.layers - moe) * parameters.layer(run, moe=False) if moe < run.layers else 0
    return routed / max(1, routed + rest)


def _settings_of(job: Job) -> _Settings:
    """Its own dump of its arguments has the values that only the job could work out."""
    dumped: dict[str, str] = {}
    with suppress(UserError), open_log(job.log) as log:
        dumped = argument_dump.first_in(log.read(0, _HEAD))
    spec = None
    with suppress(UserError):
        profile = profile_of(job)
        spec = profile.kind.hooks.training(profile.spec())
    if spec and not dumped:
        return _Settings(MegatronConfig(spec.words, spec.world_size), spec.path_of)
    flags = destinations.recover(dumped).flags
    words = [word for flag, values in flags.items() for word in (f"--{flag}", *values)]
    world = dumped.get("world_size", "")
    run = MegatronConfig(words, int(world) if world.isdecimal() and len(world) < 9 else 1)
    if spec:
        return _Settings(run, spec.path_of)
    folders = [Path(job.record.cwd)] if job.record and job.record.cwd else []
    folders += [job.log.parent, job.log.parent.parent, Path()]
    return _Settings(
        run, lambda name: next((f / name for f in folders if (f / name).is_dir()), None)
    )
