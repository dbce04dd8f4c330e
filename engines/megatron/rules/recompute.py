"""Recomputing and offloading activations."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.rule import Change, Problem, Problems, error, without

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
        yield Problem(f"--{_GRANULARITY} full needs --{' and --'.join(lacking)}", lacking)
    if run.moe_layer_recompute:
        message = f"--{_GRANULARITY} full excludes --moe-layer-recompute"
        yield Problem(message, without("moe-layer-recompute"))


@error
def mtp_recompute(run: MegatronConfig) -> Problems:
    in_chunks = run.recompute == "full" and run.recompute_method == "uniform"
    if run.mtp_num_layers and in_chunks and run.recompute_num_layers not in (None, 1):
        yield Problem(
            f"--mtp-num-layers with --{_METHOD} uniform needs --{_LAYERS} 1", {_LAYERS: 1}
        )


@error
def selective_recompute(run: MegatronConfig) -> Problems:
    if run.recompute == "selective" and (
        given := [f for f in (_METHOD, _LAYERS) if f in run.given]
    ):
        message = f"--{_GRANULARITY} selective excludes --{' and --'.join(given)}"
        yield Problem(message, without(*given))


@error
def recomputed_modules(run: MegatronConfig) -> Problems:
    if run.recompute != "selective":
        return
    refused = {
        "moe_act": "" if run.grouped_gemm else "excludes --no-moe-grouped-gemm",
        "mla_up_proj": "" if run.multi_latent_attention else "needs --multi-latent-attention",
    }
    if run.moe_shared_expert_overlap and run.moe_shared_expert_intermediate_size is not None:
        refused["shared_experts"] = "excludes --moe-shared-expert-overlap"
    if run.fp8_format and run.fp8_recipe == "delayed":
        refused |= dict.fromkeys(["moe_act", "layernorm"], "excludes --fp8-recipe delayed")
    for module in run.recompute_modules:
        cause = refused.get(module)
        if module not in _COMMON + _OF_OTHER_MODELS and not run.unmodelled:
            cause = f"is not one of {', '.join(_COMMON)}"
        if cause:
            yield Problem(f"--{_MODULES} {module} {cause}", _leaving_out(run, module))


@error
def distributed_activations(run: MegatronConfig) -> Problems:
    flag = "distribute-saved-activations"
    if flag not in run.given:
        return
    if run.tp == 1:
        yield Problem(f"--{flag} needs TP above 1", without(flag))
    elif run.recompute != "full":
        yield Problem(f"--{flag} needs --{_GRANULARITY} full", without(flag))
    elif run.sequence_parallel:
        yield Problem(f"--{flag} excludes --sequence-parallel", without(flag))


@error
def layer_offloading(run: MegatronConfig) -> Problems:
    flag, count = "cpu-offloading-num-layers", run.cpu_offloading_num_layers
    if count < 1:
        return
    if count >= run.layers:
        message = f"--{flag} {count} is not below --num-layers {run.layers}"
        yield Problem(message, {flag: run.layers - 1})
    excluded = {
        f"PP {run.pp}": run.pp > 1,
        f"--{_GRANULARITY}": run.recompute,
        "--fine-grained-activation-offloading": run.fine_grained_activation_offloading,
        "--moe-paged-stash": run.moe_paged_stash,
        "--cuda-graph-impl": run.cuda_graph_impl in ("local", "transformer_engine"),
    }
    for setting, present in excluded.items():
        if present:
            yield Problem(f"--{flag} excludes {setting}", without(flag))


@error
def module_offloading(run: MegatronConfig) -> Problems:
    if not run.fine_grained_activation_offloading:
        return
    modules = run.offload_modules
    if not modules:
        yield Problem("--fine-grained-activation-offloading needs --offload-modules")
    if others := [name for name in modules if name not in _OFFLOADABLE and not run.unmodelled]:
        yield Problem(f"--offload-modules {others[0]} is not one of {', '.join(_OFFLOADABLE)}")
    if "attn_proj" in modules and "core_attn" not in modules:
        yield Problem("--offload-modules attn_proj needs core_attn as well")
    inside_moe = {"moe_act", "expert_fc1", "fused_group_mlp"}.intersection(modules)
    if inside_moe and "moe" in run.recomputed:
        yield Problem(f"--offload-modules {min(inside_moe)} excludes moe in --{_MODULES}")
