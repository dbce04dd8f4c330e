"""CUDA graphs, which cannot capture work whose shapes depend on the data."""

from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.rules.overlap import OVERLAP
from engines.megatron.rules.rule import Problem, Problems, error, without

_IMPL, _MODULES = "cuda-graph-impl", "cuda-graph-modules"
_SCOPE, _SWITCHES = "cuda-graph-scope", ("enable-cuda-graph", "external-cuda-graph")
_PADDING = "moe-pad-expert-input-to-capacity"


def _impl(run: MegatronConfig) -> str:
    """Also as the switches that came before the flag set it."""
    if run.version >= (0, 16) and "enable-cuda-graph" in run.given:
        return "local"
    if run.version >= (0, 16) and "external-cuda-graph" in run.given:
        return "transformer_engine"
    return run.cuda_graph_impl


def _flag(run: MegatronConfig) -> str:
    """The one that names the parts to capture."""
    return _SCOPE if _SCOPE in run.given and run.version >= (0, 16) else _MODULES


def _modules(run: MegatronConfig) -> tuple[str, ...]:
    if _flag(run) == _MODULES:
        return run.cuda_graph_modules
    if _SCOPE in run.undecided:
        raise Undecided
    return tuple(map(str, run.given[_SCOPE]))


def _captured(run: MegatronConfig) -> set[str]:
    """Empty for whole layers."""
    parts = {name for name in _modules(run) if not name.startswith("full")}
    if _impl(run) == "local" and parts & {"moe_router", "moe_preprocess"}:
        return parts | {"moe_router", "moe_preprocess"}
    return parts


def _is_per_layer(run: MegatronConfig) -> bool:
    whole_step = "full_iteration" in _modules(run)
    return _impl(run) in ("local", "transformer_engine") and not whole_step


@error
def graph_modules(run: MegatronConfig) -> Problems:
    listing, modules = _flag(run), _modules(run)
    if "full" in modules and len(modules) > 1:
        yield Problem([listing], f"--{listing} full cannot be combined with a part")
    if "full_iteration" in modules and _impl(run) == "transformer_engine":
        yield Problem(
            [listing, _IMPL], f"--{listing} full_iteration excludes --{_IMPL} transformer_engine"
        )
    elif "full_iteration" in (_impl(run), *modules) and _captured(run):
        yield Problem(
            [listing], f"a graph of the full iteration takes no --{listing}", without(listing)
        )


@error
def graphs_and_experts(run: MegatronConfig) -> Problems:
    if not _is_per_layer(run):
        return
    listing, parts, has_experts = _flag(run), _captured(run), run.experts > 1
    is_static = run.capacity is not None and run.moe_pad_expert_input_to_capacity
    counts_on_host = run.moe_token_dispatcher_type == "alltoall" and (
        run.capacity is not None or run.moe_router_padding_for_fp8
    )
    overlaps = OVERLAP in run.given and _impl(run) == "transformer_engine"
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
            others = " ".join(name for name in _modules(run) if name != part)
            yield Problem(
                [listing, *flags], f"--{listing} {part} {cause}", {listing: others or None}
            )


@error
def graphs_and_recompute(run: MegatronConfig) -> Problems:
    if _impl(run) == "none" and "full_iteration" not in _modules(run):
        return
    if run.version < (0, 16) and _SCOPE in run.given:
        return  # whose one value is not modelled
    listing = _flag(run)
    graphs, parts = f"--{_IMPL} {_impl(run)}", _captured(run)
    if run.recompute == "full" and _is_per_layer(run):
        yield Problem(
            [_IMPL, "recompute-granularity"],
            f"{graphs} excludes --recompute-granularity full",
            without(_IMPL, listing, *_SWITCHES),
        )
    if _impl(run) == "transformer_engine" and "moe" in run.recomputed and "moe_router" in parts:
        yield Problem(
            [listing, "recompute-modules"],
            f"--{listing} moe_router excludes moe in --recompute-modules",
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
