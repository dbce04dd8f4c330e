"""Writes `engines/models/families/defaults.json` from the installed Transformers."""

import dataclasses
import json

import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from engines.models.families import registry

OF_NO_USE = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
OF_NO_USE |= {"use_cache", "bos_token_id", "eos_token_id", "pad_token_id", "output_router_logits"}


def describe(family):
    """A key that the class derives from others is null."""
    cls = CONFIG_MAPPING[family]
    built = cls().to_dict()
    defaults = dict.fromkeys(
        name for name in built if name not in transformers.PreTrainedConfig().to_dict()
    )
    for field in dataclasses.fields(cls):
        is_plain = isinstance(field.default, int | float | str)
        defaults[field.name] = field.default if is_plain else None
    defaults["rope_parameters"] = built.get("rope_parameters")
    kept = {name: value for name, value in sorted(defaults.items()) if name not in OF_NO_USE}
    return {"defaults": kept, "synonyms": cls.attribute_map}


def wrappers():
    """The types that are named after the language model inside them."""
    inside = {name.removesuffix("_text"): name for name in registry.FAMILIES}
    found = {outer: name for outer, name in inside.items() if outer != name}
    return found | {
        "inkling_mm_model": "inkling_text",
        "step3p7": "step3p5",
        "kimi_k25": "deepseek_v3",
    }


def table():
    return {"wrappers": wrappers()} | {name: describe(name) for name in sorted(registry.FAMILIES)}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in table().items())
    registry.DEFAULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
