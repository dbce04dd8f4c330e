"""Decides whether a launch can be estimated. Only its shape, batch and layout must be right."""

from engines.errors import UserError
from engines.findings import Finding, Fix
from engines.megatron import checker, parameters
from engines.megatron.args import key_of
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.layer_patterns import MAX_LAYERS
from engines.megatron.rules.rule import ERRORS
from engines.megatron.trainer import support
from engines.simulator.estimate import Estimate, estimate
from engines.simulator.scenario import Scenario

VOCABULARY = key_of("vocab-size")
# Without these there is no model to speak of. Any other error leaves the estimate meaningful.
_SHAPING = {
    *"""
    flag-value required in-range rank-count ranks-by-layout ranks-by-expert-layout sequence-by-cp
    sequence-by-tp batch-by-dp microbatch-group microbatches-for-interleaving hidden-by-heads
    heads-by-tp heads-by-query-groups query-groups-and-tp projection-by-tp mlp-by-tp experts-by-ep
    moe-layer-pattern expert-width-by-etp shared-expert-width topk-within-experts
    """.split(),
    *(name for name, rule in ERRORS.items() if rule.__module__.endswith((".pipeline", "_string"))),
}
_BESIDE_THE_POINT = {name for name, rule in ERRORS.items() if rule.__module__.endswith(".inputs")}
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(
        """
        vocab-size padded-vocab-size max-position-embeddings moe-router-topk v-head-dim
        moe-router-num-groups moe-router-group-topk ffn-hidden-size moe-ffn-hidden-size
        moe-shared-expert-intermediate-size
        """.split(),
        (1, 10**9),
    ),
    "qk-head-dim": (1, 10**9),
    "qk-pos-emb-head-dim": (0, 10**9),
    "mtp-num-layers": (0, 100),
    "recompute-num-layers": (0, MAX_LAYERS),
    "cpu-offloading-num-layers": (0, MAX_LAYERS),
    "optimizer-offload-fraction": (0, 1),
}
_CAPACITY = (0.001, 1000)
_BUILT_IN_VOCABULARY = "128"


class Rejected(UserError):
    """The sizes do not go together."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("\n".join(finding.message for finding in findings))
        self.findings = findings


def as_built_in(run: MegatronConfig) -> MegatronConfig:
    """The launch that moetui's own trainer makes of this one."""
    trained = support.as_trained(run)
    vocabulary = {} if "vocab-size" in run.given else {VOCABULARY: _BUILT_IN_VOCABULARY}
    plain: Fix = {key_of("transformer-impl"): "local", key_of("no-masked-softmax-fusion"): True}
    return trained.changed({**plain, **vocabulary})


def completed(run: MegatronConfig) -> MegatronConfig:
    """With the one required flag that an estimate can do without."""
    length = run.given.get("seq-length", [])
    if "max-position-embeddings" in run.given or len(length) != 1 or not isinstance(length[0], str):
        return run
    return run.changed({key_of("max-position-embeddings"): length[0]})


def errors_of(run: MegatronConfig) -> list[Finding]:
    findings = checker.check(run, fixes=False).findings
    return [f for f in findings if f.severity == "error" and f.rule not in _BESIDE_THE_POINT]


def admit(run: MegatronConfig, scenario: Scenario) -> tuple[Estimate, list[Finding]]:
    """With what else Megatron would refuse. Raises Rejected, or UserError if a size is unknown."""
    run = completed(run)
    errors = errors_of(run)
    if fatal := [found for found in errors if found.rule in _SHAPING] or _out_of_range(run):
        raise Rejected(fatal)
    try:
        parameters.total(run)
        return estimate(run, scenario), errors
    except Undecided as unknown:
        if errors:
            raise Rejected(errors) from None
        raise UserError(_why_unknown(run, str(unknown))) from None


def _out_of_range(run: MegatronConfig) -> list[Finding]:
    ranges = dict(_RANGES)
    if "moe-expert-capacity-factor" not in run.undecided and run.capacity is not None:
        ranges["moe-expert-capacity-factor"] = _CAPACITY
    findings = []
    for flag in ranges.keys() & run.given.keys() - run.undecided:
        (least, most), value = ranges[flag], getattr(run, flag.replace("-", "_"))
        if not least <= value <= most:
            message = f"--{flag} is {value}; an estimate needs it from {least:,} to {most:,}"
            findings.append(Finding("error", "in-range", message, (key_of(flag),)))
    return sorted(findings, key=lambda finding: finding.message)


def _why_unknown(run: MegatronConfig, flag: str) -> str:
    if left_out := parameters.left_out(run):
        return f"the simulator does not model --{left_out[0]}"
    if run.world_size is None:
        return "the number of GPUs is not known: set launch.nodes and launch.procs_per_node"
    if flag:
        return f"--{flag} is known only when the job runs: set {key_of(flag)} to its value"
    return "the sizes are out of range, or do not go together"
