"""CUDA graphs, which cannot capture work whose shapes depend on the data."""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Problem, Problems, error, without

_IMPL, _MODULES = "cuda-graph-impl", "cuda-graph-modules"
_PADDING = "moe-pad-expert-input-to-capacity"


def _captured(run: MegatronConfig) -> set[str]:
    """Empty for whole layers."""
    parts = {name for name in run.cuda_graph_modules if not name.startswith("full")}
    if run.cuda_graph_impl == "local" and parts & {"moe_router", "moe_preprocess"}:
        return parts | {"moe_router", "moe_preprocess"}
    return parts


def _is_per_layer(run: MegatronConfig) -> bool:
    whole_step = "full_iteration" in run.cuda_graph_modules
    return run.cuda_graph_impl in ("local", "transformer_engine") and not whole_step


@error
def graph_modules(run: MegatronConfig) -> Problems:
    modules = run.cuda_graph_modules
    if "full" in modules and len(modules) > 1:
        yield Problem([_MODULES], f"--{_MODULES} full cannot be combined with a part")
    if "full_iteration" in modules and run.cuda_graph_impl == "transformer_engine":
        yield Problem(
            [_MODULES, _IMPL], f"--{_MODULES} full_iteration excludes --{_IMPL} transformer_engine"
        )
    elif "full_iteration" in (run.cuda_graph_impl, *modules) and _captured(run):
        yield Problem(
            [_MODULES], f"a graph of the full iteration takes no --{_MODULES}", without(_MODULES)
        )


@error
def graphs_and_experts(run: MegatronConfig) -> Problems:
    if not _is_per_layer(run):
        return
    parts, has_experts = _captured(run), run.experts > 1
    is_static = run.capacity is not None and run.moe_pad_expert_input_to_capacity
    counts_on_host = run.moe_token_dispatcher_type == "alltoall" and (
        run.capacity is not None or run.moe_router_padding_for_fp8
    )
    overlaps = OVERLAP in run.given and run.cuda_graph_impl == "transformer_engine"
    refusals = [
        ("moe", "moe_router" in parts, "excludes moe_router", []),
        ("moe_preprocess", "moe_router" not in parts, "needs moe_router", []),
        ("moe", not has_experts, "needs --num-experts above 1", ["num-experts"]),
        ("moe_router", not has_experts, "needs --num-experts above 1", ["num-experts"]),
        ("mlp", has_experts and all(run.moe_layers), "needs a dense layer", []),
        ("moe", has_experts and not is_static, f"needs --{_PADDING}", [_PADDING]),
        (
            "moe_preprocess",
            has_experts and not is_static and counts_on_host,
            "needs fixed counts",
            [],
        ),
        ("moe", overlaps, f"excludes --{OVERLAP}", [OVERLAP]),
        ("mlp", overlaps, f"excludes --{OVERLAP}", [OVERLAP]),
    ]
    for part, applies, cause, flags in refusals:
        if applies and part in parts:
            others = " ".join(name for name in run.cuda_graph_modules if name != part)
            yield Problem(
                [_MODULES, *flags], f"--{_MODULES} {part} {cause}", {_MODULES: others or None}
            )


@error
def graphs_and_recompute(run: MegatronConfig) -> Problems:
    if run.cuda_graph_impl == "none" and "full_iteration" not in run.cuda_graph_modules:
        return
    if run.version < (0, 18) and "cuda-graph-scope" in run.given:
        return  # which parts that flag captures is not modelled
    graphs, parts = f"--{_IMPL} {run.cuda_graph_impl}", _captured(run)
    if run.recompute == "full" and _is_per_layer(run):
        yield Problem(
            [_IMPL, "recompute-granularity"],
            f"{graphs} excludes --recompute-granularity full",
            without(_IMPL, _MODULES),
        )
    if (
        run.cuda_graph_impl == "transformer_engine"
        and "moe" in run.recomputed
        and "moe_router" in parts
    ):
        yield Problem(
            [_MODULES, "recompute-modules"],
            f"--{_MODULES} moe_router excludes moe in --recompute-modules",
        )
    random_parts = [
        ("attention-dropout", run.attention_dropout, "core_attn", "attn"),
        ("hidden-dropout", run.hidden_dropout, "mlp", "mlp"),
        ("hidden-dropout", run.hidden_dropout, "moe", "moe"),
        ("moe-input-jitter-eps", run.moe_input_jitter_eps is not None, "moe", "moe"),
    ]
    for flag, is_random, module, part in random_parts:
        if (
            is_random
            and run.version >= (0, 16)
            and module in run.recomputed
            and (not parts or part in parts)
        ):
            off = 0.0 if flag.endswith("dropout") else None
            yield Problem(
                [_IMPL, flag], f"{graphs} cannot recompute {module} with --{flag}", {flag: off}
            )
