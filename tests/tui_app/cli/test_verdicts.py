"""`moetui check` on the user's own release or fork, and on what dies beyond the validator."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.engines.megatron import checkouts
from tests.engines.megatron.rule_cases import BASE
from tests.profiles.kinds.script.test_field_cases import ABOUT_THE_VERDICT, EXPECTED, FOLDER
from tests.support import moetui, moetui_json, save_profile

NAMES = [f"{name}.sh" for name in (*ABOUT_THE_VERDICT, "fork_real_mistake")]
REFUSED = {"older_release_query_groups.sh", "fp8_unaligned_width.sh", "checkpoint_other_layout.sh"}
OF_THIS_MACHINE = ("missing-file", "missing-data", "unknown-flag", "unknown-choice")
FLAGS = " ".join(BASE.split())


def check(*words, status=0):
    (launch,) = moetui_json("check", *words, status=status)
    return launch


def rules(launch):
    return [finding["rule"] for finding in launch["findings"]]


def script(extra="", before="", python=sys.executable):
    launch = f"{python} -m torch.distributed.run --nproc-per-node 8 fork/pretrain_gpt.py"
    Path("train.sh").write_text(f"{before}\n{launch} {FLAGS} {extra}\n")
    return "train.sh"


@pytest.mark.parametrize("name", NAMES)
def test_each_case_and_that_its_fix_is_accepted(name):
    expected, path = EXPECTED[name], FOLDER / name
    is_refused = expected.get("ok") is False or name in REFUSED
    launch = check(path, status=int(is_refused))
    assert launch["world_size"] == expected.get("world_size", launch["world_size"])
    named = {flag for finding in launch["findings"] for flag in finding["flags"]}
    assert "finding_flags" not in expected or named & {*expected["finding_flags"]}

    for finding in (f for f in launch["findings"] if f["rule"] not in OF_THIS_MACHINE):
        edits = [
            f"--unset={key}"
            if value is None
            else f"--set={key}={'true' if value is True else value}"
            for key, value in finding["fix"].items()
        ]
        assert finding["rule"] not in rules(check(path, *edits))


@pytest.mark.parametrize("version", ['"0.10"', "0.10", '"core_v0.10.0"'])
def test_a_profile_sets_the_release(version):
    save_profile(
        "old",
        f'extends = "llama-3-8b"\nmegatron_version = {version}\n[megatron]\nqk-l2-norm = true',
    )
    launch = check("old", status=1)
    assert launch["judged_by"] == "Megatron 0.10 (set by megatron_version)"
    assert "unknown-flag" in rules(launch)


def test_a_release_that_there_is_not():
    done = moetui("check", "llama-3-8b", "--set=megatron_version=0.1", status=2)
    assert "from 0.8 to" in done.stderr


def test_the_checkout_is_found_on_the_path_and_an_upgrade_is_shown():
    root = checkouts.write("elsewhere", "0.12")
    name = script(
        "--moe-token-dispatcher-type alltoall_seq", f"export PYTHONPATH=$PYTHONPATH:{root}"
    )
    assert f"0.12 (the checkout {root} is 0.12.1)" in check(name)["judged_by"]
    upgraded = check(name, "--set=megatron_version=0.21", status=1)
    assert upgraded["findings"][0]["fix"] == {"megatron.moe-token-dispatcher-type": "alltoall"}
    assert "0.12 (" in check("llama-3-8b", f"--set=env.PYTHONPATH={root}")["judged_by"]


def test_the_estimate_takes_the_releases_defaults():
    def step_s(*sets):
        unset = ["--unset=megatron.moe-grouped-gemm", "--unset=megatron.moe-token-dispatcher-type"]
        return moetui_json("estimate", "qwen3-30b-a3b", *unset, *sets)[0]["step_s"]

    assert step_s("--set=megatron_version=0.16") > step_s()


@pytest.mark.parametrize(
    ("header", "key"), [("", "vars.SLURM_NNODES"), ("#SBATCH --nodes=1", "launch.nodes")]
)
def test_a_script_that_takes_its_nodes_from_slurm_is_given_more(header, key):
    layout = "--expert-model-parallel-size 8 --pipeline-model-parallel-size 4"
    launch = "torchrun --nnodes ${SLURM_NNODES:-1} --nproc-per-node 8 pretrain_gpt.py"
    starter = "srun " * bool(header)
    Path("train.sh").write_text(f"#!/bin/bash\n{header}\n{starter}{launch} {FLAGS} {layout}\n")
    assert check("train.sh", status=1)["findings"][0]["fix"] == {key: "4"}
    assert check("train.sh", f"--set={key}=4")["world_size"] == 32


def test_an_export_is_checked_without_loading_the_other_kinds():
    Path("export.sh").write_text(moetui("export", "llama-3-8b").stdout)
    command = [sys.executable, "-X", "importtime", "-c", "from tui_app.cli import main; main()"]
    imported = subprocess.run(
        [*command, "check", "export.sh"], capture_output=True, text=True
    ).stderr
    assert "engines.shell" in imported
    assert not [name for name in ("engines.dts", "engines.prefetch", "pynvml") if name in imported]


def test_standard_input():
    text = Path(script("--num-layers 0")).read_text()
    done = moetui("check", "-", status=1, stdin=None, input=text)
    assert done.stdout.startswith("stdin:2: refused")
    assert "accepted" in moetui("check", "-", stdin=None, input='extends = "llama-3-8b"').stdout
    assert "empty" in moetui("check", "-", status=2, stdin=None, input="").stderr


class TestAsking:
    def test_its_refusal_counts_and_nothing_is_trained(self):
        checkouts.write("fork", checks="assert args.seed != 13, 'no luck'")
        assert check(script("--seed 13"))["ok"]
        (finding, *_) = check(script("--seed 13"), "--ask", status=1)["findings"]
        assert (finding["rule"], "no luck (arguments.py:" in finding["message"]) == (
            "own-megatron",
            True,
        )
        assert "asked in" in check(script("--seed 7"), "--ask")["judged_by"]
        assert not Path("trained").exists()

    def test_its_parser_settles_what_the_source_could_not(self):
        checkouts.write("fork", more=["group.add_argument('--kestrel' + '-mode')"])
        assert rules(check(script("--kestrel-mode dive"))) == ["unknown-flag"]
        assert rules(check(script("--kestrel-mode dive"), "--ask")) == []
        assert "own-megatron" in rules(check(script("--kestrel-mood dive"), "--ask", status=1))

    def test_what_dies_after_the_validator_is_still_refused(self):
        checkouts.write("fork")
        launch = check(script("--global-batch-size 60"), "--ask", status=1)
        assert rules(launch) == ["batch-by-dp", "repeated-flag"]

    @pytest.mark.parametrize(
        ("checks", "python", "cause"),
        [
            ("import absent_kernels", sys.executable, "absent_kernels"),
            ("raise RuntimeError('Apex is not installed')", sys.executable, "Apex"),
            ("pass", "/nowhere/python", "/nowhere/python"),
        ],
    )
    def test_what_this_machine_lacks_is_no_refusal(self, checks, python, cause):
        checkouts.write("fork", checks=checks)
        launch = check(script(python=python), "--ask")
        assert (rules(launch), cause in launch["findings"][0]["message"]) == (["no-answer"], True)

    @pytest.fixture(autouse=True)
    def without_torch(self, tmp_path, monkeypatch):
        """Its import takes seconds."""
        (tmp_path / "torch.py").write_text("raise ImportError")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
