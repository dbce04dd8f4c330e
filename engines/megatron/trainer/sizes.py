"""The sizes that a training run needs, worked out once and checked."""

from dataclasses import dataclass

from engines.megatron import layout, patterns
from engines.megatron.args import MegatronArgs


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


def derive(args: MegatronArgs, world_size: int) -> Sizes:
    """Raises ValueError, quoting the numbers, for sizes that do not fit together."""

    def positive(name: str) -> int:
        value: int | None = getattr(args, name.replace("-", "_"))
        if value is None:
            raise ValueError(f"--{name} is required")
        if value < 1:
            raise ValueError(f"--{name} must be at least 1, not {value}")
        return value

    for name in ("num-attention-heads", "log-interval", "make-vocab-size-divisible-by"):
        positive(name)
    if args.lr is None:
        raise ValueError("--lr is required")
    tp, pp = positive("tensor-model-parallel-size"), positive("pipeline-model-parallel-size")
    replicas, left_over = divmod(world_size, tp * pp)
    if left_over:
        raise ValueError(f"{world_size} ranks are not divisible by TP {tp} x PP {pp}")
    micro_batch, layers = positive("micro-batch-size"), positive("num-layers")
    global_batch = micro_batch * replicas
    if args.global_batch_size is not None:
        global_batch = positive("global-batch-size")
    if global_batch % (micro_batch * replicas):
        raise ValueError(
            f"global batch {global_batch} is not divisible by "
            f"micro-batch {micro_batch} x DP {replicas}"
        )
    return Sizes(
        moe_layer_freq=patterns.moe_layer_freq(args.moe_layer_freq),
        hidden=positive("hidden-size"),
        seq_length=positive("seq-length"),
        iterations=positive("train-iters"),
        virtual_stages=layout.virtual_stages(args, layers),
        replicas=replicas,
        micro_batch=micro_batch,
        global_batch=global_batch,
    )
