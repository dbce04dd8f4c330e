"""Number formats."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Problem, Problems, error, without


@error
def one_format(run: MegatronConfig) -> Problems:
    if run.bf16 and run.fp16:
        yield Problem(["bf16", "fp16"], "--bf16 excludes --fp16", without("fp16"))
    if run.fp8_format and run.fp4_format:
        yield Problem(
            ["fp8-format", "fp4-format"],
            "--fp8-format excludes --fp4-format",
            without("fp4-format"),
        )


@error
def needs_half_precision(run: MegatronConfig) -> Problems:
    if run.fp16_lm_cross_entropy and not run.fp16:
        yield Problem(
            ["fp16-lm-cross-entropy", "fp16"],
            "--fp16-lm-cross-entropy needs --fp16",
            without("fp16-lm-cross-entropy"),
        )
    if run.fp32_residual_connection and not (run.bf16 or run.fp16):
        flag = "fp32-residual-connection"
        yield Problem([flag, "bf16", "fp16"], f"--{flag} needs --bf16 or --fp16", without(flag))


@error
def quantized_weights(run: MegatronConfig) -> Problems:
    for bits in ("fp8", "fp4"):
        if (flag := f"{bits}-param-gather") not in run.given:
            continue
        is_let_be = bits == "fp8" and (run.use_torch_fsdp2 or run.version < (0, 12))
        if f"{bits}-format" not in run.given and not is_let_be:
            yield Problem([flag, bits], f"--{flag} needs --{bits}-format", without(flag))
        elif not (run.use_distributed_optimizer or run.uses_fsdp) and (
            bits == "fp8" or run.version >= (0, 20)
        ):
            message = f"--{flag} needs --use-distributed-optimizer"
            yield Problem(
                [flag, "use-distributed-optimizer"], message, {"use-distributed-optimizer": True}
            )


@error
def custom_fp8_recipe(run: MegatronConfig) -> Problems:
    if run.fp8_format and run.fp8_recipe == "custom" and "fp8-quantizer-factory" not in run.given:
        yield Problem(
            ["fp8-recipe", "fp8-quantizer-factory"],
            "--fp8-recipe custom needs --fp8-quantizer-factory",
        )


@error
def layers_kept_in_bf16(run: MegatronConfig) -> Problems:
    if not (run.fp8_format and run.first_last_layers_bf16):
        return
    if run.fp8_recipe == "delayed":
        message = "--first-last-layers-bf16 excludes --fp8-recipe delayed"
        yield Problem(
            ["first-last-layers-bf16", "fp8-recipe"], message, {"fp8-recipe": "tensorwise"}
        )
    most = run.layers // run.pp
    counts = {"start": run.num_layers_at_start_in_bf16, "end": run.num_layers_at_end_in_bf16}
    for end, count in counts.items():
        if not 0 <= count <= most:
            flag = f"num-layers-at-{end}-in-bf16"
            message = f"--{flag} {count} is not between 0 and the {most} layers of a rank"
            yield Problem([flag], message, {flag: min(max(count, 0), most)})


@error
def optimizer_state_formats(run: MegatronConfig) -> Problems:
    aware = "use-precision-aware-optimizer"
    for flag in ("main-grads-dtype", "main-params-dtype", "exp-avg-dtype", "exp-avg-sq-dtype"):
        if aware not in run.given and (kind := getattr(run, flag.replace("-", "_"))) != "fp32":
            yield Problem(
                [flag, aware], f"--{flag} {kind} needs --{aware}", {aware: True}, without(flag)
            )


@error
def fp32_gradient_sum(run: MegatronConfig) -> Problems:
    flag = "accumulate-allreduce-grads-in-fp32"
    if run.bf16 and flag in run.given and run.main_grads_dtype != "fp32":
        yield Problem(
            [flag, "main-grads-dtype"],
            f"--{flag} excludes --main-grads-dtype {run.main_grads_dtype}",
            without(flag),
        )


@error
def determinism(run: MegatronConfig) -> Problems:
    third = "tp-comm-overlap" if run.version >= (0, 19) else "use-flash-attn"
    for flag in (third, *["cross-entropy-loss-fusion"] * (run.version >= (0, 9))):
        if run.deterministic_mode and flag in run.given:
            yield Problem(
                ["deterministic-mode", flag],
                f"--deterministic-mode excludes --{flag}",
                without(flag),
            )


@error
def fp8_in_early_releases(run: MegatronConfig) -> Problems:
    if not run.fp8_format:
        return
    if run.version == (0, 9) and run.experts and run.moe_grouped_gemm:
        message = "in Megatron 0.9, --fp8-format excludes --moe-grouped-gemm"
        yield Problem(["fp8-format", "moe-grouped-gemm"], message, without("moe-grouped-gemm"))
    if run.version == (0, 12) and run.fp8_recipe == "mxfp8" and run.fp8_param_gather:
        message = "in Megatron 0.12, --fp8-recipe mxfp8 excludes --fp8-param-gather"
        yield Problem(["fp8-recipe", "fp8-param-gather"], message, without("fp8-param-gather"))


@error
def fused_loss(run: MegatronConfig) -> Problems:
    flag, is_tes = "cross-entropy-fusion-impl", run.cross_entropy_fusion_impl == "te"
    if is_tes and run.cross_entropy_loss_fusion and (0, 18) <= run.version < (0, 20):
        yield Problem([flag], f"{run.megatron.name} refuses --{flag} te", {flag: "native"})
