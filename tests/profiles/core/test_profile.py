import shutil
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import store as jobs
from engines.jobs.words import Expand
from profiles.actions import checks
from profiles.core import profile
from profiles.core.profile import profile_of
from profiles.document import store
from tests.support import DATA, moetui_json, save_profile

CLUSTER = """\
[launch]
procs_per_node = 8
setup = ["module load cuda"]
[launch.torchrun]
tee = 3
[env]
A = "parent"
B = { expand = "$HOME" }
[megatron]
bf16 = true
seed = 1
"""
CHILD = """\
extends = "cluster"
script = "train.py"
[launch]
setup = []
[env]
B = "child"
[megatron]
bf16 = false
"""


def words(*sets, unset=(), base="tiny-moe"):
    return profile.load(base).overridden(sets, unset).spec().words


def value_of(flag, *sets):
    found = words(*sets)
    return found[found.index(flag) + 1 :]


def test_tables_merge_and_the_child_wins():
    save_profile("cluster", CLUSTER)
    save_profile("child", CHILD)
    spec = profile.load("child").spec()
    assert (spec.launch.procs_per_node, spec.launch.setup) == (8, [])
    assert (spec.launch.torchrun, spec.env) == ({"tee": ("3",)}, {"A": "parent", "B": "child"})
    assert spec.words == ["--seed", "1"]


def test_a_parent_beside_the_file_comes_before_a_saved_one(tmp_path):
    save_profile("cluster", CLUSTER)
    (tmp_path / "cluster.toml").write_text(CLUSTER.replace("= 8", "= 4"))
    (tmp_path / "child.toml").write_text(CHILD)
    assert profile.load("../child.toml").spec().launch.procs_per_node == 4


def test_a_file_may_extend_the_bundled_profile_of_its_own_name():
    Path("tiny-moe.toml").write_text('extends = "tiny-moe"')
    assert profile.load("tiny-moe.toml").spec().is_builtin


def test_a_snapshot_needs_no_parent():
    parent, _ = save_profile("cluster", CLUSTER), save_profile("child", CHILD)
    child = profile.load("child")
    Path("snapshot.toml").write_text(child.snapshot(Path.cwd()))
    parent.unlink()
    assert profile.load("snapshot.toml").script() == child.script()


@pytest.mark.parametrize(
    ("parent", "message"),
    [
        (
            'extends = "child"',
            r"cluster\.toml:1: extends goes in a circle: child -> cluster -> child",
        ),
        ('\nextends = "gone"', r"cluster\.toml:2: cannot extend: there is no .* 'gone'"),
        ("extends = [1]", "must be the name or path of one profile"),
        ("[launch]\nnodes = 0", r"cluster\.toml:2: launch\.nodes"),
    ],
)
def test_a_fault_in_a_parent_names_the_parent(parent, message):
    save_profile("cluster", parent)
    save_profile("child", CHILD)
    with pytest.raises(UserError, match=message):
        profile.load("child").spec()


def test_extends_has_a_limit():
    for number in range(30):
        save_profile(f"p{number}", f'extends = "p{number + 1}"')
    with pytest.raises(UserError, match="more than 16 deep"):
        profile.load("p0")


@pytest.mark.parametrize(
    ("assignment", "passed"),
    [
        ("megatron.adam-eps=1.0E-08", ["1.0E-08"]),
        ("megatron.adam-eps=.5", [".5"]),
        ("megatron.save=007", ["007"]),
        ("megatron.save=true", ["true"]),
        ("megatron.save=", [""]),
        ("megatron.save=a=b c", ["a=b c"]),
        ('megatron.save={ expand = "$OUT" }', [Expand("$OUT")]),
        ("megatron.split=98,2,0", ["98,2,0"]),
        ("megatron.moe-layer-freq=[0,1]", ["[0,1]"]),
        ("megatron.moe-router-dtype=FP32", ["fp32"]),
        ("megatron.data-path=0.3 a 0.7 'b c'", ["0.3", "a", "0.7", "b c"]),
        ('megatron.data-path=[0.30, "a"]', ["0.30", "a"]),
        ("megatron.bf16=True", []),
        ("megatron.my_flag=true", []),
        ("megatron.my.flag=[1, 2]", ["1", "2"]),
        ("megatron.odd=not toml", ["not toml"]),
    ],
)
def test_set_reads_a_value_by_its_type_then_as_toml_then_as_text(assignment, passed):
    flag = "--" + assignment.split("=")[0].removeprefix("megatron.")
    assert value_of(flag, assignment) == passed


def test_false_and_unset_leave_a_flag_out():
    left = words("megatron.swiglu=false", unset=["megatron.lr", "megatron.seed"])
    assert not {"--swiglu", "--lr"} & set(left)
    assert words(unset=["megatron"]) == []


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("megatron.num-layers=many", "must be a whole number"),
        ("megatron.bf16=maybe", "must be true or false"),
        ("megatron.lr", "expected a dotted key"),
        ("launch.node=2", r"did you mean launch\.nodes"),
        ("launch.backend=cloud", "must be 'local' or 'slurm'"),
        ("launch.nodes.x=1", "launch.nodes"),
        ("env.A=\udcff", "not UTF-8"),
        ("extends=other", "only in the file"),
    ],
)
def test_a_bad_override(assignment, message):
    with pytest.raises(UserError, match=message):
        words(assignment)


@pytest.mark.parametrize("path", store.bundled(), ids=lambda path: path.stem)
def test_bundled_profiles_have_only_the_findings_that_they_are_there_to_show(path):
    shown = {"moe-v2-uniform": ["starved-experts"], "moe-v3-uneven": ["even-uneven-split"]}
    assert [f.rule for f in checks.check(profile.load(path.stem))] == shown.get(path.stem, [])


def test_what_format_1_stored_still_opens(home):
    shutil.copytree(DATA / "format-1", home)
    spec = profile.load("stored").spec()
    assert spec.words == ["--lr", "5.0e-7", "--swiglu", "--data-path", "0.5", "a b", "--odd", "1"]
    assert spec.env == {"A": "it's", "PATH": Expand("/opt/bin:${PATH}")}
    (job,) = jobs.list_jobs()
    assert (job.name, job.state, job.exit_code) == ("bash", "failed", 3)
    assert profile_of(job).spec().command[:2] == ["bash", "-c"]
    assert moetui_json("report", job.id, status=1)["iterations"][0]["loss"] == 2.5
