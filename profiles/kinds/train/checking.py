"""What can be said of a training profile without looking at this machine."""

from engines.findings import Finding
from engines.megatron.args import MegatronArgs
from engines.megatron.trainer import sizes, support
from profiles.kinds import launching
from profiles.kinds.train.spec import TrainSpec
from profiles.schema import chosen


def check(spec: TrainSpec) -> list[Finding]:
    args, launch = MegatronArgs(spec.words), spec.launch
    findings = [*args.findings, *launching.check(spec, chosen(spec.megatron))]
    given = chosen(launch.torchrun)
    has_address = {"master-addr", "rdzv-endpoint"} & given.keys() or "MASTER_ADDR" in spec.env
    if launch.nodes > 1 and launch.backend == "local" and not has_address:
        message = (
            f"a local job is one node of {launch.nodes}: "
            "set launch.torchrun.master-addr and node-rank, so that it finds the others"
        )
        findings.append(Finding("error", "rendezvous", message, ("launch.nodes",)))
    if spec.is_builtin:
        findings += _check_builtin(spec, args)
    return findings


def _check_builtin(spec: TrainSpec, args: MegatronArgs) -> list[Finding]:
    findings = [
        Finding(
            "warning",
            "not-honoured",
            f"the built-in trainer does not honour --{name}: {instead}",
            (f"megatron.{name}",),
        )
        for name, instead in support.not_honoured(args).items()
    ]
    is_readable = not args.errors and all(isinstance(word, str) for word in spec.words)
    if is_readable and not {"nnodes", "nproc-per-node"} & spec.launch.torchrun.keys():
        try:
            sizes.derive(args, spec.launch.nodes * spec.launch.procs_per_node)
        except ValueError as error:
            findings.append(Finding("error", "sizes", str(error)))
    return findings
