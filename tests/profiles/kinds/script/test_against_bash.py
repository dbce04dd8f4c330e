"""A script as a job does what it does by itself, but for the edits."""

import random
import re
from pathlib import Path

import pytest

from engines.errors import UserError
from profiles.core import profile
from tests.profiles.kinds.script.running import (
    WAYS,
    as_a_job,
    by_itself,
    copy_case,
    ended,
    launch,
    lay_out,
    trainings,
    value_of,
)
from tests.support import AWKWARD, DATA, moetui

# Bash itself misreads CRLF and a BOM, and the others need a program or a path that is not here.
_LEFT_OUT = re.compile(r"crlf|bom|unresolved|fork_|from_yaml|repo_root|rank_wrapper|swift")
CASES = {
    path.stem: path
    for folder in ("scripts", "field/scripts")
    for path in sorted((DATA / folder).glob("*.sh"))
    if not _LEFT_OUT.search(path.stem)
}
EDITED = [*WAYS, *(name for name in CASES if CASES[name].parent == DATA / "scripts")]
PLAIN = ["3", "1e-5", "a/b.c", "x,y:z"]


def prepare(name):
    lay_out(WAYS[name]) if name in WAYS else copy_case(CASES[name])


@pytest.mark.parametrize("name", [*WAYS, *CASES])
def test_with_no_edit_nothing_differs(name, stand_ins):
    prepare(name)
    calls, left = by_itself(stand_ins)
    assert trainings(calls)
    assert as_a_job(stand_ins) == (calls, left)


def random_edits(seed, own):
    """Values by key, of which None removes."""
    chance = random.Random(seed)
    flags = [key[1] for key in own if key[0] == "megatron"]
    variables = [key[1] for key in own if key[0] == "env" and "PATH" not in key[1]]
    changed, removed = chance.sample(flags, 2)
    value = chance.choice([word for word in AWKWARD if word] if seed % 2 else PLAIN)
    edits = {f"megatron.{removed}": None, "megatron.wandb-project": value}
    edits[f"megatron.{changed}"] = (
        True if own["megatron", changed] is True else chance.choice("2357")
    )
    edits["env.ADDED"] = chance.choice(AWKWARD[:-1])
    if variables:
        edits[f"env.{chance.choice(variables)}"] = chance.choice([None, *PLAIN])
    if ("launch", "slurm", "nodes") in own:
        edits["launch.slurm.time"] = str(chance.randrange(20, 99))
    return edits


def apart_from(edits, call):
    """Also without the strings that carry the flags, such as an exported $CMD."""
    names = "|".join(re.escape(key.partition(".")[2].removeprefix("slurm.")) for key in edits)
    text = re.sub(
        rf"\0--(?:{names})(?:=[^\0]*)?(?=\0)(?:\0(?!--)[^\0]*)*",
        "",
        "\0".join(["", *call.args, "--"]),
    )
    text = re.sub(r" ?(?:--time[= ]|-t )[^\s\0]+|--runtime-env-json[=\0][^\0]*", "", text).replace(
        "\0\0", "\0"
    )
    env = {n: v for n, v in call.env.items() if f"env.{n}" not in edits and " --" not in v}
    return call.program, call.cwd, text, env


def assert_only_edited(edits, before, after):
    assert [apart_from(edits, call) for call in after] == [apart_from(edits, c) for c in before]
    for call in trainings(after):
        for key, wanted in edits.items():
            table, _, name = key.partition(".")
            if table == "megatron" and "--num-layers" in " ".join(before[after.index(call)].args):
                assert value_of(name, call) == ([] if wanted is True else wanted and [wanted])
            elif (
                table == "env"
                and call.program not in ("module", "conda")
                and "ray" not in [c.program for c in after]
            ):
                assert call.env.get(name) == wanted or "--num-layers" not in " ".join(
                    before[after.index(call)].args
                )
    if wanted := edits.get("launch.slurm.time"):
        (sbatch,) = (call for call in after if call.program == "sbatch")
        assert re.findall(r"(?:--time=|-t )(\S+)", " ".join(sbatch.args))[-1:] == [wanted]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", EDITED)
@pytest.mark.slow
def test_with_random_edits_only_they_differ(name, seed, stand_ins):
    prepare(name)
    original = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    before, left = by_itself(stand_ins)
    edits = random_edits(seed + 2 * len(name), profile.load("train.sh").shown.values)
    try:
        after, now = run_with(edits, stand_ins)
    except UserError as error:  # a string that is only split cannot hold a word with a space
        assert seed and "megatron.wandb-project cannot be changed" in str(error)  # noqa: PT017, PT018
        del edits["megatron.wandb-project"]
        after, now = run_with(edits, stand_ins)
    assert_only_edited(edits, before, after)
    assert now.keys() == left.keys()
    assert all(path.read_bytes() == content for path, content in original.items())


def run_with(edits, stand_ins):
    sets = [f"{key}={'true' if v is True else v}" for key, v in edits.items() if v is not None]
    return as_a_job(stand_ins, sets, [key for key in edits if edits[key] is None])


@pytest.mark.parametrize("sets", [[], ["megatron.lr=3"]], ids=["as it is", "edited"])
@pytest.mark.parametrize("name", [name for name in WAYS if "background" not in name])
def test_a_queued_job_keeps_its_files_as_they_were(name, sets, stand_ins):
    lay_out(WAYS[name].replace("#!/bin/bash\n", "#!/bin/bash\n#SBATCH --time=5\n", 1))
    wanted, _ = as_a_job(stand_ins, sets)
    assert trainings(wanted)
    stand_ins.held.touch()
    job = launch(sets)
    for path in re.findall(r"^==> (.*)", WAYS[name], re.M):
        Path(path).write_text("echo changed; exit 9\n")
    stand_ins.held.unlink()
    ended(job)
    assert [(c.args, c.env) for c in trainings(stand_ins.take())] == [
        (call.args, call.env) for call in trainings(wanted)
    ]


@pytest.mark.parametrize("name", WAYS)
def test_an_export_runs_from_anywhere_with_its_edits(name, stand_ins, tmp_path):
    lay_out(WAYS[name])
    edits = ["megatron.lr=3", "megatron.num-layers=5"]
    (exported := tmp_path / "exported.sh").write_text(
        profile.load("train.sh").overridden(edits, ["megatron.swiglu"]).script()
    )
    calls, _ = by_itself(stand_ins, "sbatch" if "#SBATCH" in WAYS[name] else "bash", exported)
    values = [
        [value_of(f, call) for f in ("lr", "num-layers", "swiglu")] for call in trainings(calls)
    ]
    assert values
    assert values == [[["3"], ["5"], None]] * len(values)


def test_the_command_adds_only_its_marks_to_a_bare_environment(home):
    lay_out("env > seen")
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(home), "MOETUI_HOME": str(home)}
    moetui("run", "train.sh", "--wait", env=bare)
    names = {line.partition("=")[0] for line in Path("seen").read_text().splitlines()}
    assert names - {"_", "PWD", "SHLVL"} == {*bare, "MOETUI_JOB", "MOETUI_JOB_FOLDER"}
