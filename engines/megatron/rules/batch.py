"""Batch sizes, and the microbatches that the interleaved schedule needs."""

from engines.megatron.config import MegatronConfig, known
from engines.megatron.rules.rule import (
    Problem,
    Problems,
    divisor,
    error,
    multiple,
    nearest,
    without,
)

_GLOBAL, _GROUP = "global-batch-size", "microbatch-group-size-per-virtual-pipeline-stage"


@error
def batch_by_dp(run: MegatronConfig) -> Problems:
    each = run.micro_batch * run.dp
    rounds_down = run.decrease_batch_size_if_needed and run.global_batch > each
    if run.global_batch % each and not rounds_down:
        yield Problem(
            f"--{_GLOBAL} {run.global_batch} is not divisible by "
            f"--micro-batch-size {run.micro_batch} x DP {run.dp} = {each}",
            multiple(_GLOBAL, run.global_batch, each * (run.pp if run.vpp > 1 else 1)),
        )


@error
def validation_batch_by_dp(run: MegatronConfig) -> Problems:
    total, micro = run.eval_global_batch_size, run.eval_micro_batch_size
    if total is None and micro is None and not run.decrease_batch_size_if_needed:
        return  # the same as training's
    total = run.global_batch if total is None else known(total)
    micro = run.micro_batch if micro is None else known(micro)
    if total % (each := micro * run.dp):
        yield Problem(
            f"--eval-global-batch-size {total} is not divisible by "
            f"--eval-micro-batch-size {micro} x DP {run.dp} = {each}",
            multiple("eval-global-batch-size", total, each),
        )


@error
def one_global_batch(run: MegatronConfig) -> Problems:
    if run.step_batch_size_schedule is not None and _GLOBAL in run.given:
        yield Problem(f"--step-batch-size-schedule excludes --{_GLOBAL}", without(_GLOBAL))


@error
def microbatch_group(run: MegatronConfig) -> Problems:
    if run.vpp > 1 and run.microbatch_group < run.pp:
        yield Problem(f"--{_GROUP} {run.microbatch_group} is below PP {run.pp}", {_GROUP: run.pp})


@error
def microbatches_for_interleaving(run: MegatronConfig) -> Problems:
    if run.vpp == 1 or run.microbatch_group < run.pp:
        return
    count, group, each = run.microbatches, run.microbatch_group, run.micro_batch * run.dp
    if count >= group and not 0 < count % group < run.pp:
        return
    batch = f"--{_GLOBAL} {count * each} / (--micro-batch-size {run.micro_batch} x DP {run.dp})"
    groups = f"--{_GROUP} {group}" if _GROUP in run.given else f"PP {group}"
    if count < group:
        cause = f"but virtual stages need at least {groups}"
    else:
        cause = (
            f"whose groups of {groups} leave {count % group}: that must be 0 or at least {run.pp}"
        )
    smaller = [size for size in range(run.pp, min(count, 2 * group) + 1) if count % size == 0]
    yield Problem(
        f"{batch} gives {count} microbatch{'es' * (count > 1)}, {cause}",
        nearest(_GROUP, group, smaller) if _GROUP in run.given else [],
        multiple(_GLOBAL, count * each, group * each),
        divisor("micro-batch-size", run.micro_batch, run.micro_batch),
    )
