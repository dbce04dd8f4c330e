import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.core import additions
from profiles.core.registry import TRAIN
from profiles.document.values import dotted


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("--my-flag", {"megatron.my-flag": True}),
        ("--my-flag true", {"megatron.my-flag": "true"}),
        (" --num_layers  4 ", {"megatron.num-layers": "4"}),
        ("--lr", {"megatron.lr": None}),
        ("lr 1e-4", {"megatron.lr": "1e-4"}),
        ("my-flag=a=b", {"megatron.my-flag": "a=b"}),
        ('--save "/a b"', {"megatron.save": "/a b"}),
        ("--rampup-batch-size 16 16 -1", {"megatron.rampup-batch-size": ["16", "16", "-1"]}),
        ("--moe-layer-freq=[0,1]", {"megatron.moe-layer-freq": "[0,1]"}),
        (
            "# mine\n--aa 1 \\\n  --swiglu --bb=2\nexport C='$x y' D=",
            {"megatron.aa": "1", "megatron.swiglu": True, "megatron.bb": "2"}
            | {"env.C": "$x y", "env.D": ""},
        ),
        ('PATH={ expand = "/x:$PATH" }', {"env.PATH": Expand("/x:$PATH")}),
        ("extra_args=--x", {"extra_args": ["--x"]}),
        ("launch.torchrun.master_port=1", {"launch.torchrun.master-port": "1"}),
    ],
)
def test_additions(typed, values):
    assert {dotted(key): value for key, value in additions.parse(typed, TRAIN).items()} == values


@pytest.mark.parametrize(
    "typed",
    ["", "--", "=1", "1A=2", "env.=1", "launch.odd=1", "--save a b", "--save 'a", "--seed x"],
)
def test_what_is_no_addition(typed):
    with pytest.raises(UserError):
        additions.parse(typed, TRAIN)
