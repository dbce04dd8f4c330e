"""A published model as Megatron's flags for the same network, or for the nearest that it has."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from engines.megatron import layer_patterns
from engines.models.mixers import Attention, CompressedAttention, LatentAttention, Recurrence
from engines.models.model import Experts, Layer, Mlp, Model

T = TypeVar("T")
Flags = dict[str, str | int | float | bool]
_MOST_RUNS = 8  # beyond these, a plain list is easier to read
_LETTERS = {"mamba": "M", "mamba-1": "M", "convolution": "M", "kimi delta": "K"}
_STAND_INS = {
    "mamba-1": "Mamba-2 stands in for Mamba-1",
    "convolution": "Mamba-2 stands in for the gated convolutions",
    "lightning": "gated DeltaNet stands in for lightning attention",
    "kimi delta": "the gates of Kimi's delta attention are of full rank",
}


@dataclass
class Translation:
    model: Model
    script: str = "pretrain_gpt.py"
    flags: Flags = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        notes = ["only the language model is read, from text_config"] * self.model.is_part
        if self.differences:
            listed = "; ".join(dict.fromkeys(self.differences))
            notes.append(f"Megatron would not train this {self.model.family} as it is: {listed}")
        return notes

    def lacks(self, what: str, condition: object = True) -> None:
        self.differences += [f"the flags leave out {what}"] * bool(condition)

    def commonest(self, parts: Iterable[T], what: str) -> T:
        counted = Counter(parts)
        self.differences += [f"all layers get the commonest {what}"] * (len(counted) > 1)
        return counted.most_common(1)[0][0]


def translate(model: Model) -> Translation:
    result = Translation(model)
    layers = [*map(_with_one_block, model.layers)]
    for part in (_trunk, _attention, _positions, _recurrence, _experts):
        result.flags |= part(result, layers)
    result.flags = {name: value for name, value in result.flags.items() if value is not False}
    result.lacks(", ".join(model.traits), model.traits)
    return result


def _with_one_block(layer: Layer) -> Layer:
    """An MLP beside the experts is a shared expert."""
    if layer.mlp and layer.experts:
        return replace(layer, mlp=None, experts=replace(layer.experts, shared=layer.mlp))
    return layer


def _spelled(pattern: Sequence[bool]) -> str:
    """As a unit and its repeats, if that is shorter."""
    digits = "".join(str(int(each)) for each in pattern)
    spellings = [layer_patterns.spell([*map(int, pattern)])]
    if found := re.fullmatch(r"(.{2,16}?)\1+(.{0,16})", digits):
        unit, rest = (layer_patterns.spell([*map(int, part)]) for part in found.groups())
        spellings.append(f"({unit})*{found.start(2) // len(found[1])}" + f"+{rest}" * bool(rest))
    shortest = min(spellings, key=len)
    return shortest if shortest.count("+") < _MOST_RUNS else f"[{','.join(digits)}]"


def _all_but_every(pattern: Sequence[bool]) -> str | int:
    """Megatron takes a period for a pattern that ends each period with a 0."""
    period = [*pattern, False].index(False) + 1
    is_periodic = all(each == bool((n + 1) % period) for n, each in enumerate(pattern))
    return period if is_periodic else _spelled(pattern)


def _trunk(result: Translation, layers: list[Layer]) -> Flags:
    model = result.model
    dense: list[Mlp] = [layer.mlp for layer in layers if layer.mlp]
    mlp = result.commonest(dense or [each.expert for each in model.experts], "MLP width")
    is_clamped = model.family == "gpt_oss"
    is_silu = model.activation in ("silu", "swish") and not is_clamped
    is_squared = not mlp.is_gated and model.activation == "relu2"
    if not (is_squared or (mlp.is_gated and (is_silu or is_clamped))):
        stand_in = "quick GEGLU" if mlp.is_gated else "GELU"
        result.differences.append(f"{stand_in} stands in for the activation {model.activation:.30}")
    flags: Flags = {
        "num-layers": len(layers),
        "hidden-size": model.hidden,
        "ffn-hidden-size": mlp.width,
        "vocab-size": model.vocabulary,
        "normalization": model.norm,
        "norm-epsilon": model.epsilon,
        "swiglu": mlp.is_gated and is_silu,
        "quick-geglu": mlp.is_gated and not is_silu,
        "squared-relu": is_squared,
        "glu-linear-offset": is_clamped and 1.0,
        "activation-func-clamp-value": model.activation_limit or False,
        "disable-bias-linear": not mlp.bias,
        "no-bias-dropout-fusion": mlp.bias,
        "untie-embeddings-and-output-weights": not model.is_tied,
        "init-method-std": model.init_std,
        "hidden-dropout": 0.0,
        "attention-dropout": model.attention_dropout,
        "mtp-num-layers": model.mtp_layers or False,
    }
    if model.streams > 1 and isinstance(model.mixers[0], CompressedAttention):
        return flags | {"enable-mhc-connections": True, "mhc-num-residual-streams": model.streams}
    result.lacks("hyper-connections", model.streams > 1)
    return flags


def _positions(result: Translation, _layers: list[Layer]) -> Flags:
    rope, is_latent = result.model.rope, "multi-latent-attention" in result.flags
    flags: Flags = {"max-position-embeddings": result.model.max_positions}
    if not rope:
        if is_latent:
            result.differences.append("latent attention gets a rotary embedding")
        return flags | {"position-embedding-type": "rope" if is_latent else "none"}
    flags |= {"position-embedding-type": "rope", "rotary-base": int(rope.base)}
    flags["rotary-percent"] = not is_latent and rope.share != 1 and rope.share
    given = {name: value for name, value in rope.scaling.items() if type(value) in (int, float)}
    original = int(given.get("original_max_position_embeddings", 0)) or False
    if rope.kind == "llama3":
        return flags | {"use-rope-scaling": True, "rope-scaling-factor": given.get("factor", 8.0)}
    if rope.kind != "yarn":
        result.lacks(f"the rope scaling of type {rope.kind:.40}", rope.kind != "default")
        return flags  # for latent attention, Megatron then takes YaRN with a factor of 1
    flags["rotary-scaling-factor"] = float(given.get("factor", 1))
    flags["mscale"] = float(given.get("mscale", 1))
    flags["mscale-all-dim"] = float(given.get("mscale_all_dim", 0))
    fast, slow = float(given.get("beta_fast", 32)), float(given.get("beta_slow", 1))
    if is_latent:  # for which no flag sets the two
        result.lacks(f"YaRN's beta_fast {fast:g} and beta_slow {slow:g}", (fast, slow) != (32, 1))
        return flags | {"original-max-position-embeddings": original != 4096 and original}
    return flags | {
        "position-embedding-type": "yarn",
        "yarn-original-max-position-embeddings": original,
        "yarn-beta-fast": fast,
        "yarn-beta-slow": slow,
        "no-yarn-correction-range-round-to-int": rope.scaling.get("truncate") is False,
    }


def _attention(result: Translation, _layers: list[Layer]) -> Flags:
    mixers = result.model.mixers
    if compressed := [each for each in mixers if isinstance(each, CompressedAttention)]:
        return _compressed(result, compressed)
    if latent := [each for each in mixers if isinstance(each, LatentAttention)]:
        return _latent(result, latent)
    if plain := [each for each in mixers if isinstance(each, Attention)]:
        return _grouped(result, plain)
    return {"num-attention-heads": 1}  # which Megatron wants of any model


def _grouped(result: Translation, found: list[Attention]) -> Flags:
    sizes = ((each.heads, each.kv_heads, each.key_width) for each in found)
    heads, groups, width = result.commonest(sizes, "sizes of attention")
    first, has_biases = found[0], "disable-bias-linear" not in _set(result.flags)
    result.lacks("values narrower than keys", first.value_width != first.key_width)
    result.lacks("a gate for each head", first.gate == "head")
    result.lacks("the bias of attention's output", first.output_bias and not has_biases)
    result.lacks("sparse attention", any(each.indexer for each in found))
    result.lacks("the sharing of keys between layers", any(each.borrows_cache for each in found))
    result.differences += ["queries and keys are normalised head by head"] * (
        first.qk_norm == "all"
    )
    flags: Flags = {
        "num-attention-heads": heads,
        "group-query-attention": groups != heads,
        "num-query-groups": groups != heads and groups,
        "kv-channels": width,
        "qk-layernorm": first.qk_norm in ("head", "all"),
        "qk-l2-norm": first.qk_norm == "unit",
        "attention-output-gate": first.gate == "channel",
        "add-qkv-bias": first.qkv_bias and not has_biases,
        "softmax-type": any(each.sinks for each in found) and "learnable",
    }
    by_layer = [
        layer.mixer if isinstance(layer.mixer, Attention) else first
        for layer in result.model.layers
    ]
    if not all(each.is_rotary for each in found):
        has_rope = _all_but_every([each.is_rotary for each in by_layer])
        lacking = _spelled([not each.is_rotary for each in by_layer])
        flags["no-rope-freq"] = has_rope if isinstance(has_rope, int) else lacking
    result.lacks("chunked attention", any(each.is_chunked and each.window for each in found))
    if window := next((each.window for each in found if each.window and not each.is_chunked), 0):
        slides = [bool(each.window) for each in by_layer]
        flags["window-size"] = f"{window - 1},0"
        flags["window-attn-skip-freq"] = not all(slides) and _all_but_every(slides)
    return flags


def _set(flags: Flags) -> set[str]:
    return {name for name, value in flags.items() if value is not False}


def _latent(result: Translation, found: list[LatentAttention]) -> Flags:
    plain = (replace(each, indexer=None, window=None, borrows_cache=False) for each in found)
    first = result.commonest(plain, "sizes of attention")
    result.lacks("the gate on attention's output", first.gate)
    result.lacks("the biases of attention", first.bias)
    result.lacks("attention sinks", first.sinks)
    result.lacks("the sliding window", any(each.window for each in found))
    result.lacks("the sharing of keys between layers", any(each.borrows_cache for each in found))
    flags: Flags = {
        "num-attention-heads": first.heads,
        "multi-latent-attention": True,
        # Megatron wants a width for a head, though latent attention has its own.
        "kv-channels": bool(result.model.hidden % first.heads) and first.value_width,
        "q-lora-rank": first.query_rank or False,
        "kv-lora-rank": first.kv_rank,
        "qk-head-dim": first.plain_width,
        "qk-pos-emb-head-dim": first.rotary_width,
        "v-head-dim": first.value_width,
        "qk-layernorm": True,
    }
    indexers = [each.indexer for each in found if each.indexer and each.indexer.heads]
    is_possible = first.query_rank and len(found) == len(result.model.mixers)
    if not (indexers and is_possible):
        result.lacks("sparse attention", indexers)
        return flags
    result.differences += ["every layer gets an indexer of its own"] * (len(indexers) < len(found))
    return flags | {
        "experimental-attention-variant": "dsa",
        "dsa-indexer-n-heads": indexers[0].heads,
        "dsa-indexer-head-dim": indexers[0].width,
        "dsa-indexer-topk": indexers[0].top_k,
        "dsa-indexer-loss-coeff": 0.01,  # without it, the indexer does not learn
        "no-rope-fusion": True,
    }


def _compressed(result: Translation, found: list[CompressedAttention]) -> Flags:
    first = found[0]
    ratios = [each.tokens_per_key for each in found] + [0] * result.model.mtp_layers
    flags: Flags = {
        "num-attention-heads": first.heads,
        "multi-latent-attention": True,
        "experimental-attention-variant": "dsv4_hybrid",
        "q-lora-rank": first.query_rank,
        "kv-channels": first.width,
        "v-head-dim": first.width,
        "qk-pos-emb-head-dim": first.rotary_width,
        "qk-layernorm": True,
        "output-projection-groups": first.output_groups,
        "output-projection-lora-rank": first.output_rank,
        "csa-window-size": first.window,
        "csa-compress-ratios": f"[{','.join(map(str, ratios))}]",
    }
    if indexer := next((each.indexer for each in found if each.indexer), None):
        flags |= {"dsa-indexer-n-heads": indexer.heads, "dsa-indexer-head-dim": indexer.width}
        flags |= {"dsa-indexer-topk": indexer.top_k, "dsa-indexer-loss-coeff": 0.01}
        flags["dsa-indexer-use-sparse-loss"] = True
    return flags


def _recurrence(result: Translation, layers: list[Layer]) -> Flags:
    first = next((each for each in result.model.mixers if isinstance(each, Recurrence)), None)
    is_paired = all(layer.mixer and (layer.mlp or layer.experts) for layer in layers)
    flags: Flags = {}
    if first:
        result.differences += [_STAND_INS[first.kind]] if first.kind in _STAND_INS else []
        flags = _mamba(result, first) if _LETTERS.get(first.kind) == "M" else _linear(first)
    if is_paired and not (first and first.kind in _LETTERS):
        is_linear = [isinstance(layer.mixer, Recurrence) for layer in layers]
        return flags and flags | {
            "experimental-attention-variant": "gated_delta_net",
            "linear-attention-freq": _all_but_every(is_linear),
        }
    pattern = "".join(map(_letters, layers))
    result.script = "pretrain_hybrid.py"
    result.lacks("the layers that predict further tokens", result.model.mtp_layers)
    return flags | {
        "hybrid-layer-pattern": pattern,
        "num-layers": len(pattern),
        "mtp-num-layers": False,
    }


def _letters(layer: Layer) -> str:
    """In a hybrid pattern, a layer's mixer and its MLP are a layer each."""
    mixer = "+" if isinstance(layer.mixer, LatentAttention) else "*" * bool(layer.mixer)
    mixer = _LETTERS[layer.mixer.kind] if isinstance(layer.mixer, Recurrence) else mixer
    return mixer + "-" * bool(layer.mlp) + "E" * bool(layer.experts)


def _linear(found: Recurrence) -> Flags:
    return {
        "linear-num-value-heads": found.heads,
        "linear-num-key-heads": found.key_heads,
        "linear-key-head-dim": found.key_width,
        "linear-value-head-dim": found.value_width,
        "linear-conv-kernel-dim": found.kernel or False,
    }


def _mamba(result: Translation, found: Recurrence) -> Flags:
    if found.kind != "mamba":
        heads = max(found.channels // 64, 1)
        return {"mamba-num-heads": heads, "mamba-num-groups": 1, "mamba-state-dim": 16}
    result.lacks(f"a convolution over {found.kernel} tokens, and not 4", found.kernel != 4)
    return {
        "mamba-num-heads": found.heads,
        "mamba-head-dim": found.value_width,
        "mamba-state-dim": found.key_width,
        "mamba-num-groups": found.key_heads,
    }


def _experts(result: Translation, layers: list[Layer]) -> Flags:
    found = [layer.experts for layer in layers if layer.experts]
    if not found:
        return {}
    learned = (replace(each, router=replace(each.router, is_hash=False)) for each in found)
    first = result.commonest(learned, "sizes of experts")
    is_patterned = len(found) < len(layers) and "hybrid-layer-pattern" not in result.flags
    return {
        "num-experts": first.count,
        "moe-ffn-hidden-size": first.expert.width,
        "moe-layer-freq": is_patterned and _spelled([bool(layer.experts) for layer in layers]),
        "moe-shared-expert-intermediate-size": first.shared.width if first.shared else False,
        "moe-shared-expert-gate": first.is_shared_gated and bool(first.shared),
        "moe-latent-size": first.latent or False,
        "moe-num-hash-layers": sum(each.router.is_hash for each in found) or False,
        **_router(result, first),
    }


def _router(result: Translation, experts: Experts) -> Flags:
    router = experts.router
    is_softmax, is_grouped = router.score == "softmax", router.groups > 1
    result.lacks(
        "the experts' bias, which needs sigmoid scores", is_softmax and router.balances_by_bias
    )
    if not (is_softmax or router.renormalizes or experts.top_k == 1):
        result.differences.append("the chosen experts' weights are normalised")
    by_sequence = router.balances_by_bias or "multi-latent-attention" in result.flags
    return {
        "moe-router-topk": experts.top_k,
        "moe-router-score-function": not is_softmax and router.score,
        # Scores that are not normalised again are those of a softmax taken before top-k.
        "moe-router-pre-softmax": is_softmax and (not router.renormalizes or experts.top_k == 1),
        "moe-router-enable-expert-bias": router.balances_by_bias and not is_softmax,
        "moe-router-topk-scaling-factor": router.scale != 1 and router.scale,
        "moe-apply-probs-on-input": router.weighs_inputs and experts.top_k == 1,
        "moe-router-dtype": "fp32",
        "moe-router-load-balancing-type": "seq_aux_loss" if by_sequence else "aux_loss",
        "moe-aux-loss-coeff": router.aux_loss,
        "moe-router-num-groups": is_grouped and router.groups,
        "moe-router-group-topk": is_grouped and router.top_groups,
    }
