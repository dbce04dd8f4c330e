from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiles.core.registry import KINDS, TRAIN
from profiles.core.schema import Launch, Spec
from profiles.document.fields import is_open


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_help_agrees_with_the_model(kind):
    for key, field in kind.declared.items():
        if not is_open(key):
            model = kind.hooks.spec
            for table in key[:-1]:
                model = model.model_fields[table].annotation
            info = model.model_fields[key[-1]]
            default = str(info.default).lower() if isinstance(info.default, bool) else info.default
            is_derived = kind.name == "vllm" and field.name == "procs_per_node"
            shown = "0" if default == 0 else str(default or "")
            assert field.default == ("" if is_derived or info.is_required() else shown)
            is_choice = get_origin(info.annotation) is Literal
            assert field.choices == (get_args(info.annotation) if is_choice else ())
    own = kind.hooks.spec.model_fields.keys() - Spec.model_fields.keys() - {"copies", "removed_env"}
    tables = {key[0] for key in kind.declared | kind.repeated}
    assert all(kind.knows((name,)) or name in tables for name in own)


def test_every_launch_key_has_help():
    assert all(TRAIN.knows(("launch", name)) for name in Launch.model_fields)


@given(st.lists(st.text(st.sampled_from(list("a1 '\"[]{}=,$\\#")), max_size=6), max_size=4))
def test_words_are_read_back_as_they_are_shown(words):
    for key in [("extra_args",), ("megatron", "unknown")]:
        field = TRAIN.field(key)
        assert field.read(field.show(words)) == words
