"""What layers other than Transformer Engine's cannot do."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Problem, Problems, error


@error
def local_layers(run: MegatronConfig) -> Problems:
    if run.transformer_impl != "local":
        return
    lacking = {
        f"CP {run.cp}": run.cp > 1,
        "--sequence-parallel with --normalization RMSNorm": (
            run.uses_sequence_parallel and run.normalization == "RMSNorm"
        ),
        "--normalization RMSNorm without --no-persist-layer-norm": (
            run.normalization == "RMSNorm" and not run.no_persist_layer_norm
        ),
        f"fewer --num-query-groups than TP {run.tp}": run.query_groups < run.tp <= run.heads,
        f"--multi-latent-attention ranks that TP {run.tp} does not divide": (
            run.multi_latent_attention
            and (
                (run.q_lora_rank or 0) % run.tp
                or (run.kv_lora_rank + run.qk_pos_emb_head_dim) % run.tp
            )
        ),
        "--delay-wgrad-compute": run.delay_wgrad_compute,
        "--fine-grained-activation-offloading": run.fine_grained_activation_offloading,
        "--multi-latent-attention with --qk-layernorm but no --q-lora-rank": (
            run.multi_latent_attention and run.qk_layernorm and run.q_lora_rank is None
        ),
    }
    for feature, wanted in lacking.items():
        if wanted:
            message = f"--transformer-impl local cannot do {feature}"
            yield Problem(message, {"transformer-impl": "transformer_engine"})


@error
def inference_layers(run: MegatronConfig) -> Problems:
    if run.transformer_impl != "inference_optimized":
        return
    needs = {
        "--normalization RMSNorm": run.normalization == "RMSNorm",
        "--disable-bias-linear": run.disable_bias_linear and not run.add_qkv_bias,
        "--moe-router-dtype fp32": not run.experts or run.moe_router_dtype == "fp32",
    }
    if lacking := [need for need, met in needs.items() if not met]:
        yield Problem(f"--transformer-impl inference_optimized needs {' and '.join(lacking)}")
