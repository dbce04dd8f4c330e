"""Recomputing and offloading activations."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import (
    PP,
    TP,
    Change,
    Problem,
    Problems,
    Setting,
    error,
    holding,
    setting,
    valued,
    without,
)

_GRANULARITY, _METHOD, _LAYERS = "recompute-granularity", "recompute-method", "recompute-num-layers"
_MODULES = "recompute-modules"
_COMMON = "core_attn moe_act layernorm mla_up_proj mlp moe shared_experts".split()
_OF_OTHER_MODELS = (
    "gdp_in_proj gdp_qkv dsa_simple_routing dsa_indexer_k dsa_selected_scores".split()
)
_OFFLOADABLE = """
    core_attn attn_proj expert_fc1 fused_group_mlp moe_act attn_norm mlp_norm qkv_linear gdp_qkv
""".split()


def _leaving_out(run: MegatronConfig, *modules: str) -> Change:
    return {_MODULES: " ".join(m for m in run.recompute_modules if m not in modules) or None}


@error
def full_recompute(run: MegatronConfig) -> Problems:
    if run.recompute != "full":
        return
    if lacking := {f: v for f, v in ((_METHOD, "uniform"), (_LAYERS, 1)) if f not in run.given}:
        yield Problem(
            [_GRANULARITY, *lacking],
            f"--{_GRANULARITY} full needs --{' and --'.join(lacking)}",
            lacking,
        )
    if run.moe_layer_recompute and run.version >= (0, 12):
        message = f"--{_GRANULARITY} full excludes --moe-layer-recompute"
        yield Problem(
            [_GRANULARITY, "moe-layer-recompute"], message, without("moe-layer-recompute")
        )


@error
def mtp_recompute(run: MegatronConfig) -> Problems:
    in_chunks = run.recompute == "full" and run.recompute_method == "uniform"
    if (
        run.mtp_num_layers
        and run.version >= (0, 14)
        and in_chunks
        and run.recompute_num_layers not in (None, 1)
    ):
        yield Problem(
            ["mtp-num-layers", _METHOD, _LAYERS],
            f"--mtp-num-layers with --{_METHOD} uniform needs --{_LAYERS} 1",
            {_LAYERS: 1},
        )


@error
def selective_recompute(run: MegatronConfig) -> Problems:
    if run.recompute == "selective" and (
        given := [f for f in (_METHOD, _LAYERS) if f in run.given]
    ):
        message = f"--{_GRANULARITY} selective excludes --{' and --'.join(given)}"
        yield Problem([_GRANULARITY, *given], message, without(*given))


@error
def recomputed_modules(run: MegatronConfig) -> Problems:
    if run.recompute != "selective":
        return
    refused: dict[str, tuple[str, Setting]] = {}
    if not run.grouped_gemm:
        is_off = "no-moe-grouped-gemm" in run.given
        refused["moe_act"] = (
            ("excludes", valued(True, "no-moe-grouped-gemm"))
            if is_off
            else ("needs", valued(True, "moe-grouped-gemm"))
        )
    if not run.multi_latent_attention:
        refused["mla_up_proj"] = "needs", valued(True, "multi-latent-attention")
    if run.moe_shared_expert_overlap and run.moe_shared_expert_intermediate_size is not None:
        refused["shared_experts"] = "excludes", valued(True, "moe-shared-expert-overlap")
    if run.fp8_format and run.version >= (0, 13):
        fp8 = (
            valued(True, "fp8-format")
            if run.version == (0, 13)
            else valued(run.fp8_recipe == "delayed", "fp8-recipe", "delayed")
        )
        refused |= dict.fromkeys(["moe_act", "layernorm"] if fp8.holds else [], ("excludes", fp8))
    common = [name for name in _COMMON if name != "shared_experts" or run.version >= (0, 14)]
    for module in run.recompute_modules:
        if module not in common + _OF_OTHER_MODELS and not run.unmodelled:
            message = f"--{_MODULES} {module} is not one of {', '.join(common)}"
            yield Problem([_MODULES], message, _leaving_out(run, module))
        elif module in refused:
            verb, other = refused[module]
            message = f"--{_MODULES} {module} {verb} {other.text}"
            yield Problem([_MODULES, *other.flags], message, _leaving_out(run, module))


@error
def distributed_activations(run: MegatronConfig) -> Problems:
    flag = "distribute-saved-activations"
    if flag not in run.given:
        return
    if run.tp == 1:
        yield Problem([flag, TP], f"--{flag} needs TP above 1", without(flag))
    elif run.recompute != "full":
        yield Problem([flag, _GRANULARITY], f"--{flag} needs --{_GRANULARITY} full", without(flag))
    elif run.sequence_parallel:
        yield Problem(
            [flag, "sequence-parallel"], f"--{flag} excludes --sequence-parallel", without(flag)
        )


@error
def layer_offloading(run: MegatronConfig) -> Problems:
    flag, count = "cpu-offloading-num-layers", run.cpu_offloading_num_layers
    if count < 1:
        return
    if count >= run.layers:
        message = f"--{flag} {count} is not below --num-layers {run.layers}"
        yield Problem([flag, "num-layers"], message, {flag: run.layers - 1})
    for other in holding(
        setting(run.pp > 1, f"PP {run.pp}", PP),
        valued(run.recompute, _GRANULARITY),
        valued(run.fine_grained_activation_offloading, "fine-grained-activation-offloading"),
        valued(run.moe_paged_stash, "moe-paged-stash"),
        valued(run.cuda_graph_impl in ("local", "transformer_engine"), "cuda-graph-impl"),
    ):
        yield Problem([flag, *other.flags], f"--{flag} excludes {other.text}", without(flag))


@error
def module_offloading(run: MegatronConfig) -> Problems:
    if not run.fine_grained_activation_offloading:
        return
    modules = run.offload_modules
    if not modules:
        yield Problem(
            ["fine-grained-activation-offloading", "offload-modules"],
            "--fine-grained-activation-offloading needs --offload-modules",
        )
    if others := [name for name in modules if name not in _OFFLOADABLE and not run.unmodelled]:
        yield Problem(
            ["offload-modules"],
            f"--offload-modules {others[0]} is not one of {', '.join(_OFFLOADABLE)}",
        )
    if "attn_proj" in modules and "core_attn" not in modules:
        yield Problem(["offload-modules"], "--offload-modules attn_proj needs core_attn as well")
    inside_moe = {"moe_act", "expert_fc1", "fused_group_mlp"}.intersection(modules)
    if inside_moe and run.version >= (0, 19) and "moe" in run.recomputed:
        yield Problem(
            ["offload-modules", _MODULES],
            f"--offload-modules {min(inside_moe)} excludes moe in --{_MODULES}",
        )
