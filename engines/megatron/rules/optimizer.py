"""The optimizer, its sharding and its learning-rate schedule."""

from contextlib import suppress

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    EP,
    PP,
    TP,
    Problem,
    Problems,
    error,
    setting,
    unmet,
    valued,
    without,
)

_SHARDED, _FORMAT = "use-distributed-optimizer", "ckpt-format"


@error
def parameter_gather_overlap(run: MegatronConfig) -> Problems:
    if not run.overlap_param_gather:
        return
    if not (_SHARDED in run.given or run.use_megatron_fsdp or run.optimizer == "dist_muon"):
        yield Problem(
            ["overlap-param-gather", _SHARDED],
            f"--overlap-param-gather needs --{_SHARDED}",
            {_SHARDED: True},
        )
    if not run.overlap_grad_reduce:
        message = "--overlap-param-gather needs --overlap-grad-reduce"
        yield Problem(
            ["overlap-param-gather", "overlap-grad-reduce"], message, {"overlap-grad-reduce": True}
        )


@error
def gather_during_the_step(run: MegatronConfig) -> Problems:
    flag = "overlap-param-gather-with-optimizer-step"
    if flag not in run.given:
        return
    for flags, message in unmet(
        flag,
        f"--{flag}",
        valued(run.use_distributed_optimizer, _SHARDED),
        valued(run.overlap_param_gather, "overlap-param-gather"),
        valued(run.ckpt_format == "torch", _FORMAT, "torch"),
        setting(run.is_interleaved, "virtual stages"),
    ):
        yield Problem(flags, message, without(flag))


@error
def precision_aware_optimizer(run: MegatronConfig) -> Problems:
    flag = "use-precision-aware-optimizer"
    if flag in run.given and run.optimizer != "adam":
        yield Problem(
            [flag, "optimizer"],
            f"--{flag} needs --optimizer adam, not {run.optimizer}",
            without(flag),
        )
    if (
        flag in run.given
        and run.version < (0, 20)
        and not (run.use_distributed_optimizer or run.use_megatron_fsdp)
    ):
        yield Problem(
            [flag, _SHARDED], f"before 0.20, --{flag} needs --{_SHARDED}", {_SHARDED: True}
        )
    if run.optimizer_cpu_offload and flag not in run.given:
        yield Problem(
            ["optimizer-cpu-offload", flag],
            f"--optimizer-cpu-offload needs --{flag}",
            {flag: True},
            {flag: True, _SHARDED: True},
            without("optimizer-cpu-offload"),
        )
    is_offloading_fp8 = run.optimizer_cpu_offload and run.fp8_param_gather
    if is_offloading_fp8 and run.fp8_recipe != "delayed" and run.version >= (0, 14):
        yield Problem(
            ["optimizer-cpu-offload", "fp8-param-gather", "fp8-recipe"],
            "--optimizer-cpu-offload with --fp8-param-gather needs --fp8-recipe delayed",
            without("fp8-param-gather"),
        )


@error
def one_bucket_setting(run: MegatronConfig) -> Problems:
    if run.ddp_num_buckets is not None and run.ddp_bucket_size is not None:
        yield Problem(
            ["ddp-num-buckets", "ddp-bucket-size"],
            "--ddp-num-buckets excludes --ddp-bucket-size",
            without("ddp-bucket-size"),
        )


@error
def torch_fsdp(run: MegatronConfig) -> Problems:
    if not run.use_torch_fsdp2:
        return
    flag, excluded = "use-torch-fsdp2", ("fp16", _SHARDED, "use-megatron-fsdp")
    for flags, message in unmet(
        flag,
        f"--{flag}",
        setting(run.pp == 1, "PP 1", PP),
        setting(run.ep == 1, "EP 1", EP),
        valued(run.no_gradient_accumulation_fusion, "no-gradient-accumulation-fusion"),
        valued(run.untie_embeddings_and_output_weights, "untie-embeddings-and-output-weights"),
        valued(run.ckpt_format in ("torch_dist", "torch_dcp"), _FORMAT, "torch_dist or torch_dcp"),
        valued(run.optimizer in ("adam", "sgd"), "optimizer", "adam or sgd"),
        *(setting(other not in run.given, f"no --{other}", other) for other in excluded),
    ):
        yield Problem(flags, message, without(flag))


@error
def checkpoint_format(run: MegatronConfig) -> Problems:
    kind = run.ckpt_format
    if run.use_megatron_fsdp and kind != "fsdp_dtensor":
        yield Problem(
            ["use-megatron-fsdp", _FORMAT],
            f"--use-megatron-fsdp needs --{_FORMAT} fsdp_dtensor",
            {_FORMAT: "fsdp_dtensor"},
        )
    if kind == "fsdp_dtensor" and not run.use_megatron_fsdp:
        yield Problem(
            [_FORMAT, "use-megatron-fsdp"],
            f"--{_FORMAT} {kind} needs --use-megatron-fsdp",
            without(_FORMAT),
        )
    if kind == "torch_dcp" and not (run.use_torch_fsdp2 and run.tp == 1):
        yield Problem(
            [_FORMAT, "use-torch-fsdp2", TP],
            f"--{_FORMAT} {kind} needs --use-torch-fsdp2 and TP 1",
            without(_FORMAT),
        )
    sharded = run.use_distributed_optimizer or run.optimizer == "dist_muon"
    if (
        kind == "torch"
        and sharded
        and run.optimizer not in ("adam", "sgd")
        and run.version >= (0, 21)
    ):
        yield Problem(
            [_FORMAT, "optimizer"],
            f"--{_FORMAT} torch cannot hold a sharded --optimizer {run.optimizer}",
            without(_FORMAT),
        )


@error
def learning_rate_floor(run: MegatronConfig) -> Problems:
    if run.lr is not None and run.min_lr > run.lr:
        yield Problem(
            ["min-lr", "lr"],
            f"--min-lr {run.min_lr:g} is above --lr {run.lr:g}",
            {"min-lr": run.lr},
        )


@error
def one_unit_of_progress(run: MegatronConfig) -> Problems:
    if run.skip_train and run.version >= (0, 17):
        return
    in_steps = {
        "lr-decay-iters": run.lr_decay_iters is not None,
        "lr-warmup-iters": run.lr_warmup_iters,
    }
    in_samples = {
        "train-samples": run.train_samples is not None,
        "lr-decay-samples": run.lr_decay_samples is not None,
        "lr-warmup-samples": run.lr_warmup_samples,
    }
    if run.train_iters:
        unit, others, warm_up = "train-iters", in_samples, "lr-warmup-iters"
    elif run.train_samples:
        unit, others, warm_up = "train-samples", in_steps, "lr-warmup-samples"
    else:
        return
    if given := [flag for flag, present in others.items() if present]:
        yield Problem(
            [unit, *given], f"--{unit} excludes --{' and --'.join(given)}", without(*given)
        )
    if run.lr_warmup_fraction is not None and (in_steps | in_samples)[warm_up]:
        yield Problem(
            ["lr-warmup-fraction", warm_up],
            f"--lr-warmup-fraction excludes --{warm_up}",
            without("lr-warmup-fraction"),
        )


@error
def constant_weight_decay(run: MegatronConfig) -> Problems:
    """Before 0.21 these flags are refused whatever their value: see `pairs.py`."""
    is_constant = run.given.get("weight-decay-incr-style", ["constant"]) == ["constant"]
    for flag in ("start-weight-decay", "end-weight-decay") if run.version >= (0, 21) else ():
        with suppress(ValueError):
            words = run.given.get(flag, [])
            if is_constant and any(float(str(word)) != run.weight_decay for word in words):
                message = f"--{flag} differs from --weight-decay, which is constant"
                yield Problem([flag, "weight-decay"], message, without(flag))


@error
def early_muon(run: MegatronConfig) -> Problems:
    if "muon" not in run.optimizer or not (0, 16) <= run.version < (0, 18):
        return
    overlaps = ["overlap-grad-reduce", "overlap-param-gather"]
    may_overlap = run.optimizer == "dist_muon" and run.version == (0, 17)
    refused = [_SHARDED, "use-megatron-fsdp", *([] if may_overlap else overlaps)]
    if given := [flag for flag in refused if flag in run.given]:
        message = (
            f"in {run.megatron.name}, --optimizer {run.optimizer} excludes --{', --'.join(given)}"
        )
        yield Problem(["optimizer", *given], message, without(*given))
