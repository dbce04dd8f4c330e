"""The optimizer, its sharding and its learning-rate schedule."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Problem, Problems, error, without

_SHARDED, _FORMAT = "use-distributed-optimizer", "ckpt-format"


@error
def parameter_gather_overlap(run: MegatronConfig) -> Problems:
    if not run.overlap_param_gather:
        return
    if not (_SHARDED in run.given or run.use_megatron_fsdp or run.optimizer == "dist_muon"):
        yield Problem(f"--overlap-param-gather needs --{_SHARDED}", {_SHARDED: True})
    if not run.overlap_grad_reduce:
        message = "--overlap-param-gather needs --overlap-grad-reduce"
        yield Problem(message, {"overlap-grad-reduce": True})


@error
def gather_during_the_step(run: MegatronConfig) -> Problems:
    flag = "overlap-param-gather-with-optimizer-step"
    if flag in run.given:
        needs = {
            f"--{_SHARDED}": run.use_distributed_optimizer,
            "--overlap-param-gather": run.overlap_param_gather,
            f"--{_FORMAT} torch": run.ckpt_format == "torch",
            "virtual stages": run.vpp > 1,
        }
        if lacking := [need for need, met in needs.items() if not met]:
            yield Problem(f"--{flag} needs {' and '.join(lacking)}", without(flag))


@error
def precision_aware_optimizer(run: MegatronConfig) -> Problems:
    flag = "use-precision-aware-optimizer"
    if flag in run.given and run.optimizer != "adam":
        yield Problem(f"--{flag} needs --optimizer adam, not {run.optimizer}", without(flag))
    if run.optimizer_cpu_offload and flag not in run.given:
        yield Problem(f"--optimizer-cpu-offload needs --{flag}", {flag: True})
    if run.optimizer_cpu_offload and run.fp8_param_gather and run.fp8_recipe != "delayed":
        yield Problem("--optimizer-cpu-offload with --fp8-param-gather needs --fp8-recipe delayed")


@error
def one_bucket_setting(run: MegatronConfig) -> Problems:
    if run.ddp_num_buckets is not None and run.ddp_bucket_size is not None:
        yield Problem("--ddp-num-buckets excludes --ddp-bucket-size", without("ddp-bucket-size"))


@error
def torch_fsdp(run: MegatronConfig) -> Problems:
    if not run.use_torch_fsdp2:
        return
    needs = {
        "PP 1": run.pp == 1,
        "EP 1": run.ep == 1,
        "--no-gradient-accumulation-fusion": run.no_gradient_accumulation_fusion,
        "--untie-embeddings-and-output-weights": run.untie_embeddings_and_output_weights,
        f"--{_FORMAT} torch_dist or torch_dcp": run.ckpt_format in ("torch_dist", "torch_dcp"),
        "--optimizer adam or sgd": run.optimizer in ("adam", "sgd"),
        **{
            f"no --{flag}": flag not in run.given
            for flag in ("fp16", _SHARDED, "use-megatron-fsdp")
        },
    }
    if lacking := [need for need, met in needs.items() if not met]:
        yield Problem(
            f"--use-torch-fsdp2 needs {' and '.join(lacking)}", without("use-torch-fsdp2")
        )


@error
def checkpoint_format(run: MegatronConfig) -> Problems:
    kind = run.ckpt_format
    if run.use_megatron_fsdp and kind != "fsdp_dtensor":
        yield Problem(
            f"--use-megatron-fsdp needs --{_FORMAT} fsdp_dtensor", {_FORMAT: "fsdp_dtensor"}
        )
    if kind == "fsdp_dtensor" and not run.use_megatron_fsdp:
        yield Problem(f"--{_FORMAT} {kind} needs --use-megatron-fsdp", without(_FORMAT))
    if kind == "torch_dcp" and not (run.use_torch_fsdp2 and run.tp == 1):
        yield Problem(f"--{_FORMAT} {kind} needs --use-torch-fsdp2 and TP 1", without(_FORMAT))
    sharded = run.use_distributed_optimizer or run.optimizer == "dist_muon"
    if kind == "torch" and sharded and run.optimizer not in ("adam", "sgd"):
        yield Problem(
            f"--{_FORMAT} torch cannot hold a sharded --optimizer {run.optimizer}", without(_FORMAT)
        )


@error
def learning_rate_floor(run: MegatronConfig) -> Problems:
    if run.lr is not None and run.min_lr > run.lr:
        yield Problem(f"--min-lr {run.min_lr:g} is above --lr {run.lr:g}", {"min-lr": run.lr})


@error
def one_unit_of_progress(run: MegatronConfig) -> Problems:
    if run.skip_train:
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
        yield Problem(f"--{unit} excludes --{' and --'.join(given)}", without(*given))
    if run.lr_warmup_fraction is not None and (in_steps | in_samples)[warm_up]:
        yield Problem(f"--lr-warmup-fraction excludes --{warm_up}", without("lr-warmup-fraction"))
