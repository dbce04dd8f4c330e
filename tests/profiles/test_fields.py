from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from profiles import fields
from profiles.kinds import KINDS, TRAIN
from profiles.schema import Launch, Spec


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_help_agrees_with_the_model(kind):
    for key, field in kind.declared.items():
        if key[0] != "megatron":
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


@pytest.mark.parametrize(
    ("typed", "key", "text"),
    [
        ("--my-flag", "megatron.my-flag", None),
        (" --num_layers  4 ", "megatron.num-layers", "4"),
        ("my-flag=a=b", "megatron.my-flag", "a=b"),
        ("lr 1e-4", "megatron.lr", "1e-4"),
        ("export NCCL_DEBUG=INFO", "env.NCCL_DEBUG", "INFO"),
        ("http_proxy=", "env.http_proxy", ""),
        ("launch.torchrun.master_port=1", "launch.torchrun.master-port", "1"),
    ],
)
def test_additions(typed, key, text):
    assert fields.parse_addition(typed) == (tuple(key.split(".")), text)


@pytest.mark.parametrize("typed", ["", "--", "=1", "1A=2", "env.=1"])
def test_what_is_no_addition(typed):
    with pytest.raises(UserError):
        fields.parse_addition(typed)
