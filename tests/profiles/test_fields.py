from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiles.fields import is_open
from profiles.kinds import KINDS, TRAIN
from profiles.schema import Launch, Spec


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_help_agrees_with_the_model(kind):
    for key, field in kind.declared.items():
        if not is_open(key):
            info = (Launch if key[0] == "launch" else kind.runner.spec).model_fields[key[-1]]
            assert field.default == str(info.default or "")
            is_choice = get_origin(info.annotation) is Literal
            assert field.choices == (get_args(info.annotation) if is_choice else ())
    own = kind.runner.spec.model_fields.keys() - Spec.model_fields.keys()
    assert all(kind.knows((name,)) for name in own)


def test_every_launch_key_has_help():
    assert all(TRAIN.knows(("launch", name)) for name in Launch.model_fields)


@given(st.lists(st.text(st.sampled_from(list("a1 '\"[]{}=,$\\#")), max_size=6), max_size=4))
def test_words_are_read_back_as_they_are_shown(words):
    for key in [("extra_args",), ("megatron", "unknown")]:
        field = TRAIN.field(key)
        assert field.read(field.show(words)) == words
