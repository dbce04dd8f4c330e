"""The sizes that a training run needs, worked out once and checked."""

from dataclasses import dataclass

from engines.megatron import checker, layer_patterns
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.trainer import support


@dataclass(frozen=True)
class Sizes:
    moe_layer_freq: int | list[int]
    hidden: int
    seq_length: int
    iterations: int
    virtual_stages: int | None
    replicas: int
    micro_batch: int
    global_batch: int

    @property
    def microbatches(self) -> int:
        return self.global_batch // (self.micro_batch * self.replicas)


def derive(run: MegatronConfig) -> Sizes:
    """Of a run as `support.as_trained` gives it. Raises ValueError if there are none."""
    if run.errors or (causes := support.lacking(run)):
        raise ValueError("; ".join(run.errors or causes))
    try:
        return Sizes(
            moe_layer_freq=layer_patterns.per_layer(run.moe_layer_freq),
            hidden=run.hidden,
            seq_length=run.sequence,
            iterations=run.train_iters or 0,
            virtual_stages=run.vpp if run.vpp > 1 else None,
            replicas=run.dp,
            micro_batch=run.micro_batch,
            global_batch=run.microbatches * run.micro_batch * run.dp,
        )
    except Undecided:
        findings = checker.check(run, fixes=False).findings
        raise ValueError("; ".join(f.message for f in findings if f.severity == "error")) from None
