"""Where a launch's model is not the one in its checkpoint."""

from collections.abc import Iterator
from typing import NamedTuple

from engines.megatron.config import MegatronConfig
from engines.megatron.loading.metadata import Saved
from engines.megatron.rules.rule import Change, without

_GROUPS = "num-query-groups"
_OF_MLA = ("q-lora-rank", "kv-lora-rank", "qk-head-dim", "qk-pos-emb-head-dim", "v-head-dim")
# Each adds tensors. A launch may leave those of a checkpoint unused.
_ADDING = ("qk-layernorm", "untie-embeddings-and-output-weights")


class Difference(NamedTuple):
    text: str
    change: Change  # that makes the launch's model the checkpoint's
    is_asserted: bool = False  # by Megatron, when it resumes
    breaks_loading: bool = False  # a tensor is missing, or has another shape


def differences(run: MegatronConfig, saved: Saved, is_resumed: bool) -> Iterator[Difference]:
    def of_size(flag: str, ours: int | None, **effects: bool) -> Iterator[Difference]:
        if ours and (theirs := saved.size(flag)) not in (None, ours):
            yield Difference(f"--{flag} {theirs}, not {ours}", {flag: theirs}, **effects)

    # A file for each rank may lack tensors, and so may any under --dist-ckpt-strictness.
    is_strict = not (saved.rank_folders or "dist-ckpt-strictness" in run.given)
    is_deeper = run.layers > (saved.size("num-layers") or run.layers)
    if is_resumed or is_deeper:
        breaks = is_deeper and is_strict
        yield from of_size("num-layers", run.layers, is_asserted=True, breaks_loading=breaks)
    yield from of_size("hidden-size", run.hidden, is_asserted=True, breaks_loading=True)
    yield from of_size("num-attention-heads", run.heads, is_asserted=True)
    if not run.multi_latent_attention:
        has_its_heads = saved.size("num-attention-heads") == run.heads
        yield from of_size("kv-channels", run.head_width, breaks_loading=has_its_heads)
        yield from _query_groups(run, saved) if has_its_heads else ()
    for flag, size in _widths(run).items():
        yield from of_size(flag, size, breaks_loading=True)
    for flag in ("swiglu", "multi-latent-attention", *_ADDING):
        theirs, ours = saved.args.get(flag.replace("-", "_")), flag in run.given
        if theirs is (not ours) and (ours or flag not in _ADDING):
            text, is_shaped = f"{'no ' * ours}--{flag}", flag == "swiglu" and not run.quick_geglu
            yield Difference(text, {flag: theirs or None}, breaks_loading=is_strict or is_shaped)
    is_dense = saved.args.get("num_experts", 1) is None
    if is_dense and run.has_moe_layers and not run.moe_use_upcycling:
        text = "no experts, which only --moe-use-upcycling adds"
        yield Difference(text, {"num-experts": None}, breaks_loading=is_strict)


def _widths(run: MegatronConfig) -> dict[str, int | None]:
    widths: dict[str, int | None] = {}
    if not (all(run.moe_layers) or run.moe_use_upcycling):
        widths["ffn-hidden-size"] = run.ffn
    if run.has_moe_layers and not run.moe_use_upcycling:
        widths["num-experts"] = run.experts
        widths["moe-ffn-hidden-size"] = run.expert_ffn
        widths["moe-shared-expert-intermediate-size"] = run.moe_shared_expert_intermediate_size
    if run.multi_latent_attention:
        widths |= {flag: getattr(run, flag.replace("-", "_")) for flag in _OF_MLA}
    return widths


def _query_groups(run: MegatronConfig, saved: Saved) -> Iterator[Difference]:
    is_grouped = saved.args.get("group_query_attention")
    theirs = saved.size(_GROUPS) if is_grouped else run.heads
    if is_grouped is not None and theirs not in (None, run.query_groups):
        text, flag = f"{theirs} query groups, not {run.query_groups}", "group-query-attention"
        change = {flag: True, _GROUPS: theirs} if is_grouped else without(flag, _GROUPS)
        yield Difference(text, change, breaks_loading=True)
