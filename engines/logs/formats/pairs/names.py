"""What trainers call the same things. Names are as `fields.plain_name` gives them."""

import re

from engines.logs.formats.pairs.fields import Fields

# Of the names for one thing, the first that a line has counts.
STEP = (
    "global_step_max_steps",  # ms-swift
    "global_step",
    "step",
    "train_step",
    "iteration",
    "iter",
    "iter_train",  # MMEngine
    "current_steps",  # LLaMA-Factory
    "steps",
    "update",
    "batch",
)
TOTAL = ("total_steps", "max_steps")
VALIDATION = (
    "eval_loss",
    "val_loss",
    "valid_loss",
    "validation_loss",
    "lm_loss_validation",
    "lm_loss_validation_lm_loss_validation",
    "validation_metrics_loss",
)
_MEANINGS = {
    "loss": (
        "loss",
        "train_loss",
        "training_loss",
        "lm_loss",
        "lm_loss_training_lm_loss",  # Megatron-DeepSpeed, in TensorBoard
        "loss_metrics_global_avg_loss",  # torchtitan, in TensorBoard
        "reduced_train_loss",
        "total_loss",
        "loss_train",
        "actor_pg_loss",  # verl
        "avg_loss",
    ),
    "step_s": (
        "step_s",
        "timing_s_step",
        "perf_step_time",
        "step_time",
        "iteration_time",
        "iteration_time_iteration_time",
        "iter_time",
        "time_metrics_end_to_end_s",
        "train_step_timing_in_s",
        "train_time_s",  # verl's fine-tuning
        "step_time_s",
        "time_step",
        "time_per_step",
        "sec_step",
        "s_step",
        "dt",
    ),
    "grad_norm": ("grad_norm", "train_grad_norm", "actor_grad_norm", "gnorm", "norm"),
    "learning_rate": (
        "learning_rate",
        "lr",
        "train_learning_rate",
        "train_lr",
        "train_lr_pg_0",
        "actor_lr",
    ),
    "tokens_per_s": (
        "tokens_per_s",
        "tps",
        "throughput_tps",
        "tokens_per_second",
        "tokens_per_sec",
        "train_tokens_per_second",
        "tokens_s",
        "tokens_sec",
        "tok_s",
        "tok_sec",
        "perf_throughput",
        "perf_actor_train_tok_per_s",
    ),
    "tflops_per_gpu": ("tflops", "perf_actor_train_tflops"),
    "memory_gib": (
        "memory",
        "mem",
        "memory_gib",
        "peak_mem",
        "memory_max_reserved_gib",
        "perf_max_memory_reserved_gb",
        "actor_perf_max_memory_reserved_gb",
    ),
    "reward": (
        "reward",
        "train_reward",
        "critic_rewards_mean",
        "critic_score_mean",
        "rollout_raw_reward",
    ),
}
_IN_MS = ("step_time_ms", "iter_time_ms", "ms_step", "ms_per_step", "elapsed_time_per_iteration_ms")
_MOST_GIB = 2000  # a larger figure is in another unit
_BESIDE_THE_LOSS = re.compile(r"aux|balanc|router|mtp|val|test|(?:^|_)(?:z|kl)_")
_OURS = {name: (ours, at) for ours, names in _MEANINGS.items() for at, name in enumerate(names)}


def first(fields: Fields, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in fields), None)


def translated(fields: Fields) -> Fields:
    """With our names for what we know. The rest keep their own."""
    known: Fields = {}
    rest = dict(fields)
    for (ours, _), name in sorted((_OURS[name], name) for name in fields.keys() & _OURS.keys()):
        if ours not in known:
            known[ours] = rest.pop(name)
    if "step_s" not in known and (in_ms := first(rest, _IN_MS)):
        known["step_s"] = rest.pop(in_ms) / 1000
    if known.get("memory_gib", 0) > _MOST_GIB:
        rest["memory"] = known.pop("memory_gib")
    return known | rest


def likeliest_loss(fields: Fields) -> str | None:
    """For a trainer that calls it `ce_loss`, `sft_loss` or the like."""
    losses = (name for name in fields if name.endswith("_loss"))
    return next((name for name in losses if not _BESIDE_THE_LOSS.search(name)), None)
