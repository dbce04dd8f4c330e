"""Export, then import, gives the same profile."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.actions import gate, importing
from profiles.core import exporting, profile
from profiles.core.profile import Profile
from profiles.document import store
from profiles.document.values import Number
from profiles.importing import writing
from tests.support import AWKWARD, DATA

TEXTS = st.sampled_from(AWKWARD) | st.text(
    st.sampled_from(list("ab $'\"`\\{}()[]!*?#;&|<>~=:+\n\r\té\U0010fffd")), max_size=12
)
EXPANDS = st.sampled_from(
    [
        "${HOME}/a b",
        "/x:${A}",
        "${B:-d ${C}}",
        "$$'${SLURM_JOB_ID}\"",
        "${A+`x`}",
        "${SLURM_NNODES}",
    ]
).map(Expand)
WORDS = TEXTS | EXPANDS
LINES = TEXTS.filter(lambda text: not {"\n", "\r"} & set(text))
COUNTS = st.integers(2, 9).map(Number)
SETUP = [
    "module load cuda",
    "source ~/env/bin/activate && echo ready",
    "export X=$(date +%s)  # it's now",
    "[ -d /x ] && cd /x",
    "trap 'kill 0' TERM",
    "torchrun --version",
]
COMMON = {
    ("launch", "nodes"): COUNTS,
    ("launch", "python"): st.sampled_from(
        ["/my env/bin/python3.12", "py", Expand("${ENV}/python")]
    ),
    ("launch", "cwd"): st.sampled_from(["/work dir", "/it's/$(x)"]),
    ("launch", "log_dir"): st.just("/logs/a b"),
    ("launch", "setup"): st.lists(st.sampled_from(SETUP), min_size=1, max_size=3),
    ("launch", "wrapper"): st.sampled_from(
        [
            ["numactl", "--interleave=all"],
            ["env", "A=1 2"],
            ["nohup"],
            ["./bind.sh", Expand("${A}")],
        ]
    ),
    ("env", "A"): WORDS,
    ("env", "PATH"): WORDS,
    ("env", "MASTER_PORT"): st.just("6000"),
    ("env", "MASTER_ADDR"): st.just("head"),
    ("megatron", "lr"): st.sampled_from([Number("1e-4"), Number("0.10"), ".5"]),
    ("megatron", "data-path"): st.lists(WORDS, min_size=1, max_size=3),
    ("megatron", "save"): WORDS,
    ("megatron", "bf16"): st.just(True),
    ("megatron", "own-flag"): WORDS,
    ("extra_args",): st.sampled_from([["--odd", "1", "--odd", "2"], ["--x=1", *AWKWARD]]),
}
TORCHRUN = {
    ("launch", "torchrun", "tee"): st.just(Number("3")),
    ("launch", "torchrun", "log-dir"): WORDS.filter(bool),
    ("launch", "torchrun", "master-port"): st.just(Number("6001")),
    ("launch", "torchrun", "node-rank"): st.just(Expand("${SLURM_PROCID}")),
}
SLURM = {
    ("launch", "slurm", "comment"): LINES,
    ("launch", "slurm", "exclusive"): st.just(True),
    ("launch", "slurm", "gpus-per-node"): COUNTS | st.just(False),
    ("launch", "srun", "container-image"): WORDS,
    ("launch", "srun", "label"): st.just(True),
    ("env", "OF_THE_TASK"): st.just(Expand("/cache/${SLURM_LOCALID}")),
}
ON_SLURM = {"backend": "slurm"}
WAYS = {
    "local": ({}, "pretrain gpt.py", TORCHRUN),
    "none": ({"launcher": "none"}, "train.py", {}),
    "builtin": ({}, "builtin", TORCHRUN),
    "slurm": (ON_SLURM, Expand("${CODE}/train.py"), TORCHRUN | SLURM),
    "srun": (ON_SLURM | {"launcher": "srun"}, "/code/run.py", SLURM),
    "slurm none": (ON_SLURM | {"launcher": "none"}, "train.py", SLURM),
    "slurm builtin": (ON_SLURM, "builtin", TORCHRUN | SLURM),
    "srun builtin": (ON_SLURM | {"launcher": "srun"}, "builtin", SLURM),
}


def exported_and_imported(original):
    Path("job.sh").write_bytes(exporting.script(original).encode())
    found = importing.read(Path("job.sh"))
    assert (found.left_out, found.unresolved) == ([], [])
    (path,) = writing.write(found, Path("out"))
    again = profile.load(str(path))
    path.unlink()
    return again


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=30)
@given(data=st.data())
def test_random_profiles(way, data):
    launch, script, more = WAYS[way]
    fixed = {("format",): Number("1"), ("kind",): "train", ("script",): script}
    fixed |= {("launch", name): value for name, value in launch.items()}
    sizes = {("launch", "procs_per_node"): COUNTS}
    values = fixed | data.draw(st.fixed_dictionaries(sizes, optional=COMMON | more))
    original = Profile("p", values, {})
    again = exported_and_imported(original)
    assert again.values == values
    assert again.script() == original.script()


@pytest.mark.parametrize("path", store.bundled(), ids=lambda path: path.stem)
def test_bundled_profiles(path):
    original = profile.load(str(path))
    assert exported_and_imported(original).spec() == original.spec()


def test_set_up_lines_that_belong_together_stay_together():
    setup = ["cat > f <<E\na && b\nE"]
    original = Profile("p", {("script",): "t.py", ("launch", "setup"): setup}, {})
    assert exported_and_imported(original).values["launch", "setup"] == setup


@pytest.mark.parametrize("script", sorted(DATA.glob("scripts/*.sh")), ids=lambda path: path.stem)
def test_an_imported_script_comes_back_as_it_was_imported(script):
    for launch in importing.read(script).launches:
        if not launch.unresolved:
            Path("again.sh").write_text(Profile(launch.name, launch.values, {}).script())
            assert importing.read(Path("again.sh")).launches[0].values == launch.values
        else:
            assert script.stem.startswith("unresolved")


def test_a_command_is_carried_by_its_script_until_that_is_edited():
    original = gate.command_profile(["printf", "[%s]", *AWKWARD, "a\r\nb"])
    assert exported_and_imported(original).values == original.values
    said = subprocess.check_output(["bash", "job.sh"]).decode()
    assert said == "".join(f"[{word}]" for word in (*AWKWARD, "a\r\nb"))
    Path("job.sh").write_text(exporting.script(original).replace("printf", "echo", 1))
    with pytest.raises(UserError, match="edited after its export"):
        importing.read(Path("job.sh"))
