"""The one reader of `config.json`. What it does not understand, it refuses by name."""

import difflib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from engines.errors import UserError, explained
from engines.models import hub, quantization
from engines.models.config import ModelConfig
from engines.models.families import registry
from engines.models.model import Model, Rope

MAX_BYTES = 32 << 20  # a quantised model's config may name every module
_INSIDE = ("thinker_config", "text_config", "language_config", "llm_config")
_MTP = "num_nextn_predict_layers num_mtp_layers mtp_num_hidden_layers num_mtp_modules".split()
_MULTIPLIERS = (
    "embedding_multiplier residual_multiplier attention_multiplier logits_scaling".split()
)
# A key with such a name may change the network, so it cannot be passed over.
_STRUCTURAL = re.compile(
    r"(^|_)(moe|mla|mamba|ssm|lora|dense|sparse|linear|latent)(_|$)"
    r"|_(layers?|heads|dim|rank|pattern|types)$|(hidden|intermediate|ffn)_size"
)
# But these are of training, kernels, images or later tokens, or repeat what another key says.
_BESIDE_THE_POINT = re.compile(
    r"loss|aux|jitter|dropout|capacity|dtype|_eps|init|fp32|fp8|fuse|kernel|clamp|limit|parallel"
    r"|rope|rotary|mtp|nextn|dspark|vision|visual|image|video|audio|^mm_|^_|max_window_layers"
    r"|^(moe_shared_expert_intermediate_size|moe_every_n_layer|moe_layer_offset|moe_layer_num_skipped)$"
    r"|^(swa_(num_attention_heads|head_dim|v_head_dim)|n_shared_experts|q_head_dim|head_dim)$"
    r"|^(zero_expert_type|norm_expert_weight|moe_router_\w+)$"
    r"|^activation_|^time_step_|^vit_|groups?$|^(dense_list|is_moe_layer|gating_types)$"
    r"|^(mlp_intermediate_size|expert_hidden_dim|attn_type_list|num_kv_heads_for_linear_attn)$"
    r"|^(num_key_value_heads|num_hidden_layers|attention_head_dim|moe_\w+_(tokens|policy))$"
)


def locate(reference: str) -> Path | None:
    """The config of a model's folder or Hugging Face name. None if the reference is neither."""
    path = Path(os.path.expanduser(reference), "config.json")  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        return path
    owner = reference.partition("/")[0]
    is_a_path = os.path.lexists(owner) or reference.endswith((".json", ".toml", ".sh", ".sbatch"))
    if "/" in reference and hub.is_a_name(reference) and not is_a_path:
        return hub.config_of(reference)
    return None


def load(path: Path) -> Model:
    """Raises UserError, which names the file."""
    try:
        return read(entries_of(path))
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def entries_of(path: Path) -> dict[str, Any]:
    with explained(f"read {path}"):
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path}: a config is a file of up to {MAX_BYTES >> 20} MiB")
        content = path.read_bytes()
    try:
        entries = json.loads(content)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise UserError(f"{path}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(entries, dict):
        raise UserError(f"{path}: not a Hugging Face config, which is a JSON object")
    return entries


def read(entries: Mapping[str, Any]) -> Model:
    """Raises ValueError, naming the family or the key that is not understood."""
    outer = ModelConfig(entries)
    inner, model_type = outer, outer.word("model_type")
    for name in _INSIDE:
        if (found := inner.inner(name)).entries:
            inner = found
    family = _family(inner.word("model_type") or model_type)
    config = _with_defaults(inner.entries, family)
    body = registry.FAMILIES[family](config)
    is_tied = config.has("tie_word_embeddings", "tie_embedding")
    if "tie_word_embeddings" not in inner.entries:
        is_tied = outer.has("tie_word_embeddings", otherwise=is_tied)
    stored = ("quantization_config", "quantization")
    scaled = [name for name in _MULTIPLIERS if config.real(name, otherwise=1) != 1]
    scaled += [name for name in ("final_logit_softcapping", "clip_qkv") if config.get(name)]
    acts = ("hidden_activation", "mlp_hidden_act", "activation_function", "hidden_act")
    model = Model(
        family=family,
        hidden=config.hidden,
        vocabulary=config.size("vocab_size"),
        layers=tuple(body.layers),
        streams=body.streams,
        is_tied=is_tied and body.can_tie,
        max_positions=config.size("max_position_embeddings", otherwise=4096),
        rope=_rope(config) if body.has_rope else None,
        norm=body.norm,
        epsilon=config.real(
            "rms_norm_eps", "norm_eps", "layer_norm_epsilon", "layer_norm_eps", otherwise=1e-5
        ),
        activation=config.word(*acts, otherwise="silu"),
        activation_limit=config.real("swiglu_limit", otherwise=0) or None,
        init_std=config.real("initializer_range", otherwise=0.02),
        attention_dropout=config.real("attention_dropout", otherwise=0),
        # A class's default is no sign that a checkpoint has such layers.
        mtp_layers=config.optional(*_MTP) if inner.entries.keys() & _MTP else 0,
        dtype=inner.word("dtype", "torch_dtype") or outer.word("dtype", "torch_dtype"),
        quantization=quantization.of(
            inner.inner(*stored).entries or outer.inner(*stored).entries, inner.word("expert_dtype")
        ),
        other=config.hidden + body.other,
        traits=(*body.traits, *scaled),
        is_part=inner is not outer,
    )
    _refuse_unknown_keys(inner.entries, config, family)
    return model


def _family(model_type: str) -> str:
    if family := registry.family_of(model_type):
        return family
    if not model_type:
        raise ValueError("model_type is missing, so this is no config.json of a model")
    near = difflib.get_close_matches(model_type[:100], registry.FAMILIES, 3, cutoff=0.7)
    hint = f"; the nearest that it knows: {', '.join(near)}" * bool(near)
    raise ValueError(f"moetui does not know the model_type {model_type!r:.60}{hint}")


def _with_defaults(entries: Mapping[str, Any], family: str) -> ModelConfig:
    """A value is there under each of its names."""
    given, defaults = dict(entries), registry.defaults(family)
    for values in (given, defaults):
        for _ in range(2):  # two synonyms may stand for one key
            for synonym, name in registry.synonyms(family).items():
                if synonym in values and values.get(name) is None:
                    values[name] = values[synonym]
                elif name in values:
                    values[synonym] = values[name]
    return ModelConfig(given, defaults)


def _rope(config: ModelConfig) -> Rope:
    """Of the layers with full attention, where they differ."""

    def flat(table: ModelConfig) -> ModelConfig:
        tables = [name for name, value in table.entries.items() if isinstance(value, dict)]
        return table.inner("full_attention", "main", *tables) if tables else table

    usual = flat(ModelConfig(config.defaults).inner("rope_parameters"))
    given = flat(ModelConfig(config.entries).inner("rope_parameters", "rope_scaling"))
    is_stated = bool(config.entries.keys() & {"rope_parameters", "rope_scaling"})
    table = given if is_stated else usual

    def number(name: str, otherwise: float) -> float:
        outside = config.entries.get(name, config.inner("attn_config").get(name))
        outside = outside[0] if outside and isinstance(outside, list) else outside
        otherwise = usual.real(name, otherwise=config.defaults.get(name) or otherwise)
        return given.real(
            name, otherwise=ModelConfig({name: outside}).real(name, otherwise=otherwise)
        )

    share = number("partial_rotary_factor", 1)
    if rotated := config.optional("rotary_dim"):
        share = rotated / config.size("head_dim")
    kind = table.word("rope_type", "type", otherwise="default").removeprefix("deepseek_")
    return Rope(number("rope_theta", 10_000), share, kind, table.entries)


def _refuse_unknown_keys(entries: Mapping[str, Any], config: ModelConfig, family: str) -> None:
    known = config.asked | config.defaults.keys()
    left_out = sorted(config.defaults.keys() & config.asked - config.entries.keys())
    for name, value in entries.items():
        if name in known or not value or _BESIDE_THE_POINT.search(name):
            continue
        meant = difflib.get_close_matches(name[:100].lower().strip(), left_out, 1, cutoff=0.92)
        if meant:
            raise ValueError(f"{name!r:.60} is no key of {family}: did you mean {meant[0]}?")
        is_a_size = type(value) in (int, list, dict)
        if "expert" in name or (is_a_size and _STRUCTURAL.search(name)):
            raise ValueError(
                f"moetui does not know what {name!r:.60} does to a {family} model. If it does "
                "not change the network, take it out of a copy of the config"
            )
