"""Whether a training profile asks for as many GPUs as it starts ranks."""

from collections.abc import Iterator

from engines.findings import Finding
from engines.jobs.slurm.batch_script import GPU_OPTIONS
from profiles.core.schema import chosen
from profiles.core.under_slurm import DEVICE_LISTS
from profiles.kinds.train.spec import TrainSpec, last_number


def too_few_gpus(spec: TrainSpec) -> list[Finding]:
    return [
        Finding(
            "warning", "too-few-gpus", f"{key} gives {gpus} GPUs to {ranks} ranks{where}", (key,)
        )
        for key, gpus, ranks, where in _requests(spec)
        if gpus is not None and ranks is not None and gpus < ranks and not spec.is_builtin
    ]


def _requests(spec: TrainSpec) -> Iterator[tuple[str, int | None, int | None, str]]:
    each = " on each node"
    for name in DEVICE_LISTS:
        if isinstance(devices := spec.env.get(name), str):
            yield f"env.{name}", len(devices.replace(",", " ").split()), spec.ranks_per_node, each
    if spec.launch.backend == "slurm" and not GPU_OPTIONS & spec.launch.slurm.keys():
        yield "launch.procs_per_node", spec.launch.procs_per_node, spec.ranks_per_node, each
    for table in ("slurm", "srun") if spec.launch.backend == "slurm" else ():
        for option, words in chosen(getattr(spec.launch, table)).items():
            key = f"launch.{table}.{option}"
            if option == "gpus":
                yield key, last_number(words), spec.world_size, ""
            elif option == "gpus-per-node" or (
                option == "gpus-per-task" and spec.launch.launcher == "torchrun"
            ):
                yield key, last_number(words), spec.ranks_per_node, each
            elif option == "gres" and words and isinstance(words[0], str):
                kinds = [kind for kind in words[0].split(",") if kind.split(":")[0] == "gpu"]
                counts = [last_number((kind,)) or 1 for kind in kinds]
                yield key, sum(counts) if counts else None, spec.ranks_per_node, each
