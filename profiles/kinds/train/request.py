"""Where a training profile's request to Slurm contradicts itself or its launch."""

from collections.abc import Iterator

from engines.findings import Finding, Severity
from engines.megatron.args import MegatronArgs
from profiles.core.schema import chosen
from profiles.kinds.train.spec import TrainSpec, last_number

_THIS_NODE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def findings(spec: TrainSpec) -> list[Finding]:
    if spec.launch.backend != "slurm":
        return []
    found = [
        Finding(
            severity,
            "slurm-request",
            f"launch.{key} {cause}",
            (f"launch.{key}",),
            {f"launch.{key}": None},
        )
        for severity, key, cause in [*_of_the_sizes(spec), *_of_the_rendezvous(spec)]
    ]
    given = MegatronArgs(spec.words).given
    if "signal" in chosen(spec.launch.slurm) and "exit-signal-handler" not in given:
        key, cause = "megatron.exit-signal-handler", "the signal ends training without a checkpoint"
        if "num-layers" in given and spec.launch.launcher != "none":
            found.append(
                Finding(
                    "error",
                    "signal",
                    f"without --exit-signal-handler, {cause}",
                    (key,),
                    {key: True},
                )
            )
    return found


def _of_the_sizes(spec: TrainSpec) -> Iterator[tuple[Severity, str, str]]:
    launch, given = spec.launch, chosen(spec.launch.slurm)
    if launch.launcher == "none":
        return
    count = {name: last_number(words) for name, words in given.items()}
    tasks = 1 if launch.launcher == "torchrun" else launch.procs_per_node
    for name, wanted in (("nodes", launch.nodes), ("ntasks-per-node", tasks)):
        if count.get(name) not in (None, wanted):
            yield "error", f"slurm.{name}", f"is {count[name]}, but the launch needs {wanted}"
    if launch.launcher == "torchrun" and count.get("ntasks") not in (None, launch.nodes):
        yield "error", "slurm.ntasks", f"is {count['ntasks']}, but one torchrun runs on each node"
    if (
        launch.launcher == "srun"
        and tasks > 1
        and "gpus-per-task" in given
        and "gpu-bind" not in given
    ):
        yield "error", "slurm.gpus-per-task", "hides from each rank the GPU that LOCAL_RANK names"
    if "gpus-per-node" in given and "gpu" in str(given.get("gres", "")):
        yield "error", "slurm.gpus-per-node", "asks for GPUs, and so does gres"
    elif (gpus := count.get("gpus-per-node") or 0) > (spec.ranks_per_node or gpus):
        yield (
            "warning",
            "slurm.gpus-per-node",
            f"is {gpus}, but only {spec.ranks_per_node} ranks use them",
        )


def _of_the_rendezvous(spec: TrainSpec) -> Iterator[tuple[Severity, str, str]]:
    if spec.launch.nodes == 1 or spec.launch.launcher != "torchrun":
        return
    for name, words in chosen(spec.launch.torchrun).items():
        text = words[0] if words and isinstance(words[0], str) else None
        if name == "standalone" or (
            name in ("master-addr", "rdzv-endpoint") and text and text.startswith(_THIS_NODE)
        ):
            yield (
                "error",
                f"torchrun.{name}",
                "makes each node wait for the others at its own address",
            )
        elif name == "node-rank" and text:
            yield "error", f"torchrun.{name}", f"makes every node number {text}"
