"""A Granite MoE as the Mixtral that computes the same.

Transformers loads Granite's experts only as unquantised stacks. The two types differ in four
multipliers, which fold into weights: the hidden state is divided by the residual multiplier
throughout, which no norm notices once its epsilon is scaled too.
"""

import math
from typing import Any

from engines.dts.quantizing.source import Source
from engines.errors import UserError

_MULTIPLIERS = ("embedding_multiplier", "residual_multiplier", "attention_multiplier")
_NAMES = {
    ".input_linear.weight": ".experts.gate_up_proj",
    ".output_linear.weight": ".experts.down_proj",
    ".router.layer.weight": ".gate.weight",
    ".router.weight": ".gate.weight",
}
# Where the two types have different defaults.
_DEFAULTS = {"rms_norm_eps": 1e-6, "max_position_embeddings": 2048, "sliding_window": None}


def name(granite: str) -> str:
    for old, new in _NAMES.items():
        if granite.endswith(old):
            return granite.removesuffix(old) + new
    return granite


class Rewriting:
    def __init__(self, source: Source) -> None:
        config: dict[str, Any] = _DEFAULTS | source.config
        if config.get("attention_bias"):
            raise UserError(
                f"{source.name} is a granitemoe with attention_bias, which Mixtral lacks"
            )
        try:
            keys = (*_MULTIPLIERS, "logits_scaling")
            embedding, residual, attention, logits = (float(config.pop(k, 1)) for k in keys)
            heads = config["num_attention_heads"]
            head_size = config["hidden_size"] // heads
            self._factors = {
                "embed_tokens.weight": embedding / residual,
                "q_proj.weight": attention * math.sqrt(head_size),
                "model.norm.weight": 1 / logits,
            }
            if config.get("tie_word_embeddings"):  # the head grows with the embeddings
                self._factors["lm_head.weight"] = embedding / residual
                self._factors["model.norm.weight"] *= residual / embedding
            config["rms_norm_eps"] /= residual**2
        except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
            raise UserError(
                f"the config.json of {source.name} is no Granite's: {error!r}"
            ) from None
        if not config.get("rope_parameters"):
            config.setdefault("rope_theta", 1e4)
        self.config = config | {
            "architectures": ["MixtralForCausalLM"],
            "model_type": "mixtral",
            "head_dim": head_size,
            "num_key_value_heads": config.get("num_key_value_heads") or heads,
        }

    def factor(self, name: str) -> float:
        return next((factor for end, factor in self._factors.items() if name.endswith(end)), 1)
