"""What layers other than Transformer Engine's cannot do."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    CP,
    TP,
    Problem,
    Problems,
    error,
    holding,
    setting,
    unmet,
    valued,
)

_IMPL, _MLA = "transformer-impl", "multi-latent-attention"


@error
def local_layers(run: MegatronConfig) -> Problems:
    if run.transformer_impl != "local":
        return
    mla, ranks = (
        run.multi_latent_attention,
        (run.q_lora_rank or 0, run.kv_lora_rank + run.qk_pos_emb_head_dim),
    )
    # Earlier releases have only Apex's norm there, which cannot do RMSNorm at all.
    is_rms = run.normalization == "RMSNorm" and run.version >= (0, 12)
    for feature in holding(
        setting(run.cp > 1, f"CP {run.cp}", CP),
        setting(
            is_rms and run.uses_sequence_parallel,
            "--sequence-parallel with --normalization RMSNorm",
            "sequence-parallel",
            "normalization",
        ),
        setting(
            is_rms and not run.no_persist_layer_norm,
            "--normalization RMSNorm without --no-persist-layer-norm",
            "normalization",
            "no-persist-layer-norm",
        ),
        setting(
            run.query_groups < run.tp <= run.heads,
            f"fewer --num-query-groups than TP {run.tp}",
            "num-query-groups",
            TP,
        ),
        setting(
            mla and any(rank % run.tp for rank in ranks),
            f"--{_MLA} ranks that TP {run.tp} does not divide",
            _MLA,
            TP,
        ),
        valued(run.delay_wgrad_compute, "delay-wgrad-compute"),
        valued(run.fine_grained_activation_offloading, "fine-grained-activation-offloading"),
        setting(
            mla and run.qk_layernorm and run.q_lora_rank is None and run.version >= (0, 20),
            f"--{_MLA} with --qk-layernorm but no --q-lora-rank",
            _MLA,
            "qk-layernorm",
            "q-lora-rank",
        ),
    ):
        message = f"--{_IMPL} local cannot do {feature.text}"
        yield Problem([_IMPL, *feature.flags], message, {_IMPL: "transformer_engine"})


@error
def inference_layers(run: MegatronConfig) -> Problems:
    if run.transformer_impl != "inference_optimized":
        return
    for flags, message in unmet(
        _IMPL,
        f"--{_IMPL} inference_optimized",
        valued(run.normalization == "RMSNorm", "normalization", "RMSNorm"),
        valued(run.disable_bias_linear and not run.add_qkv_bias, "disable-bias-linear"),
        valued(not run.experts or run.moe_router_dtype == "fp32", "moe-router-dtype", "fp32"),
    ):
        yield Problem(flags, message)
