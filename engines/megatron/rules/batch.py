"""Batch sizes, and the microbatches that the interleaved schedule needs."""

from engines.megatron.config import MegatronConfig, known
from engines.megatron.rules.rule import (
    PP,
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
            [_GLOBAL, "micro-batch-size"],
            f"--{_GLOBAL} {run.global_batch} is not divisible by "
            f"--micro-batch-size {run.micro_batch} x DP {run.dp} = {each}",
            multiple(_GLOBAL, run.global_batch, each * (run.pp if run.vpp > 1 else 1)),
        )


@error
def validation_batch_by_dp(run: MegatronConfig) -> Problems:
    total, micro = run.eval_global_batch_size, run.eval_micro_batch_size
    if run.version < (0, 18) or (
        total is None and micro is None and not run.decrease_batch_size_if_needed
    ):
        return  # the same as training's
    total = run.global_batch if total is None else known(total)
    micro = run.micro_batch if micro is None else known(micro)
    if total % (each := micro * run.dp):
        yield Problem(
            ["eval-global-batch-size", "eval-micro-batch-size"],
            f"--eval-global-batch-size {total} is not divisible by "
            f"--eval-micro-batch-size {micro} x DP {run.dp} = {each}",
            multiple("eval-global-batch-size", total, each),
        )


@error
def one_global_batch(run: MegatronConfig) -> Problems:
    if run.step_batch_size_schedule is not None and _GLOBAL in run.given:
        yield Problem(
            ["step-batch-size-schedule", _GLOBAL],
            f"--step-batch-size-schedule excludes --{_GLOBAL}",
            without(_GLOBAL),
        )


@error
def microbatch_group(run: MegatronConfig) -> Problems:
    if run.is_interleaved and run.microbatch_group < run.pp:
        yield Problem(
            [_GROUP, PP],
            f"--{_GROUP} {run.microbatch_group} is below PP {run.pp}",
            {_GROUP: run.pp},
        )


@error
def microbatches_for_interleaving(run: MegatronConfig) -> Problems:
    if not run.is_interleaved or run.pp == 1 or run.microbatch_group < run.pp:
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
        [_GLOBAL, "micro-batch-size", _GROUP if _GROUP in run.given else PP],
        f"{batch} gives {count} microbatch{'es' * (count > 1)}, {cause}",
        nearest(_GROUP, group, smaller) if _GROUP in run.given else [],
        multiple(_GLOBAL, count * each, group * each),
        divisor("micro-batch-size", run.micro_batch, run.micro_batch),
    )


@error
def batch_ramp(run: MegatronConfig) -> Problems:
    """0.18 ignores the flag."""
    flag, words = "rampup-batch-size", run.given.get("rampup-batch-size")
    if words is None or run.version >= (0, 18) or flag in run.undecided:
        return
    if run.train_iters:
        yield Problem(
            [flag, "train-iters", "train-samples"],
            f"--{flag} needs --train-samples, not --train-iters",
            without(flag),
        )
    numbers = [int(word) for word in map(str, words) if word.isdecimal() and len(word) < 19]
    if len(numbers) != 3 or len(words) != 3 or not all(numbers[:2]):
        yield Problem(
            [flag],
            f"--{flag} takes a first size, an increment and a count of samples",
            without(flag),
        )
    elif (rise := run.global_batch - numbers[0]) < 0 or rise % numbers[1]:
        message = f"--{flag} cannot get from {numbers[0]} to --{_GLOBAL} {run.global_batch}"
        message += f" in steps of {numbers[1]}"
        yield Problem([flag, _GLOBAL], message, without(flag))
    elif run.is_interleaved and (count := numbers[0] // (run.micro_batch * run.dp)) < run.pp:
        message = f"--{flag} starts with {count} microbatches, but virtual stages need PP {run.pp}"
        yield Problem([flag, PP], message, without(flag))
