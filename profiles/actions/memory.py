"""Whether a launch plainly cannot fit the GPU that it names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from engines.errors import UserError
from engines.findings import Finding
from engines.megatron.args import as_fix
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.rule import EP, PP, TP
from profiles.core.schema import chosen
from profiles.kinds.train import checking
from profiles.kinds.train.spec import TrainSpec

if TYPE_CHECKING:
    from engines.simulator.hardware import Gpu

_NAMING = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "constraint", "partition")
_MODEL = re.compile(r"(?<![a-z0-9])(g?[ahb][1-8]00|h20|mi300x)(?![0-9])(?:[-_]?(40|94|96)g?b?)?")
_FLAGS = ("micro-batch-size", TP, PP, EP, "recompute-granularity", "use-distributed-optimizer")


def findings(spec: TrainSpec) -> list[Finding]:
    """Of a launch that is accepted. A warning, since it rests on an estimate."""
    with suppress(UserError, Undecided):
        if not spec.is_builtin and (gpu := _gpu(spec)):
            from engines.megatron import vocabulary
            from profiles.actions import shrinking

            run = checking.config_of(spec)
            if not {"vocab-size", "padded-vocab-size"} & run.given.keys():
                run = run.changed(as_fix({"vocab-size": vocabulary.of(run, spec.path_of).size}))
            if excess := shrinking.excess(run, gpu, spec.simulator.reserve):
                message = (
                    f"the fullest GPU would need about {excess.peak_gib:,.0f} GiB, "
                    f"and {gpu.name} has {gpu.memory_gib:g}; moetui search tries other layouts"
                )
                nodes = {"launch.nodes": str(spec.launch.nodes * excess.growth)}
                fix = {**excess.fix, **(nodes if excess.growth > 1 else {})}
                keys = tuple({**as_fix(dict.fromkeys(_FLAGS)), **fix})
                return [Finding("warning", "cannot-fit", message, keys, fix)]
    return []


def _gpu(spec: TrainSpec) -> "Gpu | None":
    settings, asked = spec.simulator, {*_in_the_request(spec)}
    if not settings.gpu and len(asked) != 1:
        return None
    from profiles.kinds.simulation import definitions

    if settings.gpu:
        return definitions.with_figures(definitions.gpu(settings.gpu), settings)
    name, size = asked.pop()
    gpu = definitions.gpu({"a100": "A100-SXM", "a800": "A100-SXM"}.get(name, name))
    return definitions.with_figures(replace(gpu, memory_gib=int(size)) if size else gpu, settings)


def _in_the_request(spec: TrainSpec) -> Iterator[tuple[str, str]]:
    """Each model that Slurm is asked for, and its GiB if they are not the usual."""
    options = {**chosen(spec.launch.slurm), **chosen(spec.launch.srun)}
    for word in (word for name in _NAMING for word in options.get(name, ())):
        yield from _MODEL.findall(word.lower()) if isinstance(word, str) else []
