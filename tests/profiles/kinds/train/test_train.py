import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs import store
from profiles.actions import checks, gate
from profiles.core import profile
from profiles.core.profile import profile_of
from profiles.document.values import dumps
from tests.support import AWKWARD, needs_trainer

ECHO = """\
import json, os, sys
seen = dict(argv=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), python=sys.executable)
json.dump(seen, open(f"rank{os.environ.get('RANK', '')}.json", "w"))
"""


def prepared(*sets, values=None):
    Path("echo.py").write_text(ECHO)
    Path("p.toml").write_text(dumps({("script",): "echo.py"} | (values or {})))
    return gate.prepare(profile.load("p.toml").overridden(sets, []))


def seen(name):
    return json.loads(Path(name).read_text())


def awkward_values():
    flags = {("megatron", f"flag{n}"): text for n, text in enumerate(AWKWARD)}
    variables = {("env", f"V{n}"): text for n, text in enumerate(AWKWARD)}
    return flags | variables | {("extra_args",): AWKWARD}


def assert_awkward_values_arrived(result):
    flags = [word for n, text in enumerate(AWKWARD) for word in (f"--flag{n}", text)]
    assert result["argv"] == flags + AWKWARD
    assert [result["env"][f"V{n}"] for n in range(len(AWKWARD))] == AWKWARD
    assert not list(Path.cwd().rglob("pwned"))


@needs_trainer
@pytest.mark.slow
def test_a_users_script_runs_under_torchrun_with_exactly_its_values():
    folder = Path("my $(touch pwned) code's")
    folder.mkdir()
    (folder / "echo.py").write_text(ECHO)
    sets = ["launch.procs_per_node=2", f"launch.cwd={folder}", "launch.setup=export FROM_SETUP=1"]
    job = store.wait(gate.launch(prepared(*sets, values=awkward_values())))
    assert job.state == "succeeded", job.log.read_text()
    result = seen(folder / "rank1.json")
    assert_awkward_values_arrived(result)
    assert (result["env"]["WORLD_SIZE"], result["env"]["FROM_SETUP"]) == ("2", "1")


def test_the_exported_script_and_the_snapshot_give_the_same_job():
    launch = prepared(
        "launch.launcher=none", f"launch.python={sys.executable}", values=awkward_values()
    )
    subprocess.run(["bash", "-c", launch.profile.script()], cwd="/", check=True)
    assert_awkward_values_arrived(seen("rank.json"))
    job = gate.launch(launch)
    os.chdir("/")
    again = gate.prepare(profile_of(job))
    assert again.script == job.folder.script.read_text() == launch.script


@needs_trainer
@pytest.mark.slow
def test_a_free_port_is_chosen_unless_one_is_given():
    with socket.create_server(("127.0.0.1", 0)) as free:
        given = str(free.getsockname()[1])
    choices = {"a": [], "b": [], "c": [f"launch.torchrun.master_port={given}"]}
    for name in choices:
        Path(name).mkdir()
    script = f"script={Path('echo.py').absolute()}"
    jobs = [gate.launch(prepared(script, f"launch.cwd={n}", *s)) for n, s in choices.items()]
    assert [store.wait(job).state for job in jobs] == ["succeeded"] * 3
    a, b, c = (seen(f"{name}/rank0.json")["env"]["MASTER_PORT"] for name in choices)
    assert len({a, b, "29500"}) == 3
    assert c == given


def test_a_port_in_the_environment_counts_as_given():
    script = prepared("env.MASTER_PORT=6002").script
    assert '--master-port "${MASTER_PORT}"' in script
    assert "--standalone" not in script


def test_the_torchrun_that_set_up_lines_provide_is_the_one_that_runs():
    Path("bin").mkdir()
    Path("bin/torchrun").write_text("#!/bin/sh\necho theirs $WRAPPED")
    Path("bin/torchrun").chmod(0o755)
    launch = prepared('launch.setup=PATH="$PWD/bin:$PATH"', "launch.wrapper=env WRAPPED=yes")
    assert store.wait(gate.launch(launch)).log.read_text() == "theirs yes\n"


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["script=gone.py"], "work/gone.py does not exist"),
        (["launch.python=/no/python"], "the interpreter /no/python does not exist"),
        (["launch.python=./echo.py"], "echo.py is not executable"),
        (["launch.python=python9"], "the interpreter 'python9' is not on PATH"),
        (["launch.cwd=gone"], "work/gone does not exist"),
        (["launch.wrapper=numactl9 -a"], "the wrapper 'numactl9' is not on PATH"),
        (["launch.nodes=2"], "set launch.torchrun.master-addr"),
        (["script=builtin", "launch.python=/bin/true"], "is not a working Python"),
        (["script=builtin"], "--num-attention-heads is required"),
    ],
)
def test_what_would_fail_blocks_the_launch(sets, message):
    launch = prepared(*sets)
    assert launch.is_blocked
    assert any(message in finding.message for finding in launch.findings), launch.findings


def test_an_interpreter_without_torch_is_told_what_to_install():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    bare = profile.load("tiny-moe").overridden(["launch.python=bare/bin/python"], [])
    (finding,) = gate.prepare(bare).findings
    assert "lacks torch and megatron-core" in finding.message
    assert ".[train]" in finding.message


def test_a_script_that_set_up_lines_may_provide_is_only_a_warning():
    launch = prepared("script=gone.py", "launch.setup=cd /elsewhere", "launch.python=python3")
    assert [finding.severity for finding in launch.findings] == ["warning"]


@pytest.mark.parametrize("assignment", ["launch.launcher=srun", "script="])
def test_what_cannot_be_planned_is_refused_rather_than_run_here(assignment):
    with pytest.raises(UserError, match=assignment.split("=")[0]):
        prepared(assignment)


@pytest.mark.parametrize(
    ("assignment", "rule"),
    [
        ("env.CACHE=~/cache", "literal-text"),
        ("env.LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH", "literal-text"),
        ("megatron.extends=cluster", "misplaced-key"),
    ],
)
def test_likely_slips_are_warned_of(assignment, rule):
    assert [(f.severity, f.rule) for f in checks.check(prepared(assignment).profile)] == [
        ("warning", rule)
    ]


@pytest.mark.parametrize(
    ("assignment", "rule"),
    [
        ("extra_args=--global-batch-size 7", "batch-by-dp"),
        ("megatron.moe-layer-freq=x", "moe-layer-pattern"),
    ],
)
def test_the_built_in_trainers_sizes_are_checked_before_the_launch(assignment, rule):
    first, *_ = checks.check(profile.load("tiny-moe").overridden([assignment], []))
    assert (first.severity, first.rule) == ("error", rule)
