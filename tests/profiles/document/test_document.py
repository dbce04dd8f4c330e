import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.core import profile
from profiles.document import document
from profiles.document.document import Document
from profiles.document.values import Number, dumps

CLEAN = """\
# My run
format = 1
kind = "train"
script = "train.py"

[launch]
backend = "local"  # for now
procs_per_node = 2
setup = ['''
one
two''']

[megatron]
# Small on purpose.
num-layers = 8   # was 4
lr = 5.0e-7
"""


def load(content):
    Path("p.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return profile.load("p.toml")


def test_an_edit_changes_only_its_own_line():
    edited = Document(Path("p"), CLEAN).with_value(("megatron", "num-layers"), Number("16"))
    assert edited.text == CLEAN.replace("= 8 ", "= 16 ")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "",
        "launch.nodes = 1\nmegatron.lr = 1",
        "launch = { nodes = 1 }\nenv = {}\n",
        '[launch.torchrun]\ntee = 3\n[megatron]\nlr = 1\n[launch]\ncwd = "."\n',
        "[launch.slurm]\ntime = 3\n",
        '[env.PATH]\nexpand = "$PATH"\n',
    ],
    ids=["tables", "empty", "dotted", "inline", "out of order", "only a child", "long expand"],
)
@pytest.mark.parametrize(
    "key",
    ["extends", "launch.nodes", "launch.torchrun.tee", "megatron.seed", "megatron.lr", "env.PATH"],
)
def test_any_key_can_be_set_and_unset_however_the_file_is_laid_out(text, key):
    key, before = tuple(key.split(".")), Document(Path("p"), text)
    edited = before.with_value(key, Number("7"))
    assert edited.values == before.values | {key: "7"}
    assert edited.without(key).values == {k: v for k, v in before.values.items() if k != key}


@given(st.text(), st.text(min_size=1).map(str.strip).filter(bool))
def test_any_text_is_stored_as_toml_that_python_reads(text, name):
    values = {("env", name): text, ("env", "E"): Expand(text), ("extra_args",): [text, Number("1")]}
    stored = dumps(values)
    assert Document(Path("p"), stored).values == values
    assert tomllib.loads(stored)["extra_args"] == [text, 1]


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip("\n"),
        CLEAN.replace("format = 1\n", "\n\n  format\t=  1   \n\n"),
        CLEAN.replace("format = 1\n", ""),
        CLEAN.replace('"train"', '" Train"').replace('"local"', '"LOCAL"'),
        CLEAN.replace("[launch]", "[Launch]").replace("[megatron]", "[ MEGATRON ]"),
        CLEAN.replace("procs_per_node = 2", 'Procs-Per-Node = "2"'),
        CLEAN.replace("num-layers", "num_layers").replace("lr =", '"--LR" ='),
    ],
    ids=range(10),
)
def test_a_file_as_people_save_or_type_it_gives_the_same_job(variant):
    assert load(variant).script() == load(CLEAN).script()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("= 2", "= "), r"p\.toml:8: not valid TOML"),
        (CLEAN + "lr = 1\n", r"p\.toml:17: .*lr"),
        (CLEAN + "num_layers = 1\n", r"p\.toml:15: megatron.num-layers and megatron.num_layers"),
        (CLEAN.replace("format = 1", "format = 2"), r"p\.toml:2: format 2 is from a newer moetui"),
        (CLEAN.replace("format = 1", "format = 0"), r"p\.toml:2: format 0 is not valid"),
        (CLEAN.replace('"train"', '"tran"'), r"p\.toml:3: kind is 'tran'"),
        (CLEAN.replace("= 2", "= 0"), r"p\.toml:8: launch.procs_per_node must be greater"),
        (CLEAN.replace("= 2", '= "two"'), r"p\.toml:8: .* must be a whole number, not 'two'"),
        (CLEAN.replace("= 2", "= true"), r"p\.toml:8: .* must be a whole number"),
        (CLEAN.replace("procs_per", "proc_per"), r":8: .*did you mean launch.procs_per_node\?"),
        (CLEAN + '[env]\n"A B" = "1"\n', r"p\.toml:18: env.A B is not a name"),
        (CLEAN + '[env]\nRANDOM = "1"\n', r"p\.toml:18: env.RANDOM is not a name"),
        (CLEAN + '[env]\nA = "\\u0000"\n', r"p\.toml:18: env.A cannot hold a NUL"),
        (CLEAN + 'save = { expand = "a", more = 1 }\n', r"p\.toml:17: megatron.save must be a"),
        ("launch = 3\n", r"p\.toml:1: launch must be a table"),
        (CLEAN.replace("My", "Zoë's").encode("latin-1"), r"p\.toml:1: not UTF-8"),
        (CLEAN.encode("utf-16"), r"p\.toml:1: not UTF-8"),
        ("a = " + "[" * 5000, r"p\.toml:1: not valid TOML"),
        ("[" + "a." * 5000 + "a]\nb = 1", r"p\.toml"),
        ("#" * (document.MAX_BYTES + 1), "larger than 256 KiB"),
    ],
    ids=range(20),
)
def test_a_broken_profile_names_its_file_line_and_cause(content, message):
    with pytest.raises(UserError, match=message):
        load(content).spec()
