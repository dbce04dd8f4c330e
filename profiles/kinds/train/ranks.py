"""How many ranks a training profile starts, and whether it asks for as many GPUs."""

import re
from collections.abc import Iterator

from engines.findings import Finding
from engines.jobs.words import Word
from profiles.kinds.train.spec import TrainSpec
from profiles.kinds.under_slurm import DEVICE_LISTS
from profiles.schema import chosen


def per_node(spec: TrainSpec) -> int | None:
    """None if only the node can tell, as with `--nproc-per-node gpu`."""
    return _count(spec, "nproc-per-node", spec.launch.procs_per_node)


def total(spec: TrainSpec) -> int | None:
    nodes, each = _count(spec, "nnodes", spec.launch.nodes), per_node(spec)
    return nodes * each if nodes and each else None


def _count(spec: TrainSpec, option: str, otherwise: int) -> int | None:
    """torchrun's own option wins. An elastic job, such as 2:4, is judged at its largest."""
    words = chosen(spec.launch.torchrun).get(option)
    if words is None or spec.launch.launcher != "torchrun":
        return otherwise
    return _last_number(words)


def _last_number(words: tuple[Word, ...]) -> int | None:
    found = (
        re.fullmatch(r"(?:.*:)?(\d{1,9})", words[0])
        if words and isinstance(words[0], str)
        else None
    )
    return int(found[1]) if found else None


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
            yield f"env.{name}", len(devices.replace(",", " ").split()), per_node(spec), each
    for table in ("slurm", "srun") if spec.launch.backend == "slurm" else ():
        for option, words in chosen(getattr(spec.launch, table)).items():
            key = f"launch.{table}.{option}"
            if option == "gpus":
                yield key, _last_number(words), total(spec), ""
            elif option == "gpus-per-node" or (
                option == "gpus-per-task" and spec.launch.launcher == "torchrun"
            ):
                yield key, _last_number(words), per_node(spec), each
            elif option == "gres" and words and isinstance(words[0], str):
                kinds = [kind for kind in words[0].split(",") if kind.split(":")[0] == "gpu"]
                counts = [_last_number((kind,)) or 1 for kind in kinds]
                yield key, sum(counts) if counts else None, per_node(spec), each
