"""The families by `model_type`, and what Transformers assumes of a key that is left out.

`defaults.json` has each family's default values and other names for its keys, as its class in
Transformers declares them. `tests/rigs/models/dump_defaults.py` renews it.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from engines.models.families import grouped, hybrid, latent, unusual
from engines.models.families.parts import Family

DEFAULTS = Path(__file__).with_name("defaults.json")
_READERS: dict[Family, str] = {
    grouped.llama: "llama mistral granite",
    grouped.qwen2: "qwen2",
    grouped.qwen3: "qwen3 qwen3_vl_text",
    grouped.afmoe: "afmoe",
    grouped.aria: "aria_text",
    grouped.beam: "beam",
    grouped.cohere: "cohere2_moe",
    grouped.dbrx: "dbrx",
    grouped.deepseek_ocr: "deepseek_ocr2_text unlimited_ocr_text",
    grouped.dots1: "dots1",
    grouped.ergo: "ergo",
    grouped.ernie: "ernie4_5_moe",
    grouped.ernie_vl: "ernie4_5_vl_moe_text",
    grouped.exaone: "exaone_moe",
    grouped.flex_olmo: "flex_olmo",
    grouped.flint: "flint",
    grouped.glm4_moe: "glm4_moe glm4v_moe_text param2moe sarvam_moe",
    grouped.gpt_oss: "gpt_oss",
    grouped.granite_swa: "granitemoe_swa",
    grouped.hunyuan: "hunyuan_v1_moe",
    grouped.hy_v3: "hy_v3",
    grouped.kolibri: "kolibri1",
    grouped.laguna: "laguna",
    grouped.llama4: "llama4_text",
    grouped.mellum: "mellum",
    grouped.mimo: "mimo_v2_flash",
    grouped.minicpm: "minicpm5_moe",
    grouped.minimax_m2: "minimax_m2",
    grouped.mixtral: "mixtral granitemoe granitemoeshared",
    grouped.muse: "muse_spark_text",
    grouped.olmoe: "olmoe",
    grouped.phimoe: "phimoe",
    grouped.qwen2_moe: "qwen2_moe",
    grouped.qwen3_moe: "qwen3_moe qwen3_omni_moe_text qwen3_vl_moe_text",
    grouped.solar: "solar_open",
    grouped.step: "step3p5",
    latent.axk1: "axk1",
    latent.axk2: "axk2",
    latent.deepseek: "deepseek_v3 glm4_moe_lite sarvam_mla",
    latent.deepseek_v2: "deepseek_v2 mistral4",
    latent.deepseek_v32: "deepseek_v32 glm_moe_dsa",
    latent.deepseek_v4: "deepseek_v4",
    latent.dots3: "dots3_note_text",
    latent.hy_v4: "hy_v4 hy_v4_vl_text",
    latent.longcat: "longcat_flash",
    latent.mistral_large4: "mistral_large4_text",
    hybrid.bailing: "bailing_hybrid",
    hybrid.glm5_next: "glm5_next_text",
    hybrid.granite_hybrid: "granitemoehybrid",
    hybrid.jamba: "jamba",
    hybrid.kimi_linear: "kimi_linear",
    hybrid.lara: "lara_mini",
    hybrid.lfm2: "lfm2_moe",
    hybrid.minimax: "minimax",
    hybrid.nemotron_h: "nemotron_h",
    hybrid.qwen3_5: "qwen3_5_text",
    hybrid.qwen3_next: "qwen3_next qwen3_5_moe_text",
    hybrid.qwen4: "qwen4_exp_text qwen4_moe_text",
    unusual.diffusion_gemma: "diffusion_gemma_text",
    unusual.doge: "doge",
    unusual.gemma4: "gemma4_text",
    unusual.inkling: "inkling_text",
    unusual.inkling2: "inkling2_text",
    unusual.inkling2_loop: "inkling2_loop_text",
    unusual.jetmoe: "jetmoe",
    unusual.kolibri_sparse: "kolibri1_1",
    unusual.minimax_m3: "minimax_m3_vl_text",
    unusual.zaya: "zaya",
}
FAMILIES = {name: reader for reader, names in _READERS.items() for name in names.split()}
# Names that only a model's own code uses.
_PUBLISHED_AS = {"kimi_k2": "deepseek_v3", "kimi_k3": "kimi_linear", "mimo_v2": "mimo_v2_flash"}
_PUBLISHED_AS |= {"minimax_m3": "minimax_m3_vl_text", "minimax_m1": "minimax"}
_PUBLISHED_AS |= {"minimax_text_01": "minimax"}


@cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(DEFAULTS.read_bytes())
    return table


def family_of(model_type: str) -> str | None:
    """The language model's, if the type is of a model that has one inside."""
    name = _PUBLISHED_AS.get(model_type) or _table()["wrappers"].get(model_type, model_type)
    return name if name in FAMILIES else None


def defaults(family: str) -> dict[str, Any]:
    return dict(_table()[family]["defaults"])


def synonyms(family: str) -> dict[str, str]:
    return dict(_table()[family]["synonyms"])
