"""A secret stays in its file, and the job still gets it."""

import subprocess
from pathlib import Path

import pytest

from profiles.actions import checks
from profiles.core import profile
from profiles.importing import writing

SECRET = "c0rrect-h0rse"
USES = "export URL=https://me:$HF_TOKEN@host\nRUN --hub-token $HF_TOKEN --seed 7"


def written(found):
    (path,) = writing.write(found, Path("out").absolute())
    assert SECRET not in path.read_text() + str(found.left_out)
    return profile.load(str(path))


def received(imported, program="torchrun", **env):
    Path(program).write_text('#!/bin/sh\necho "$HF_TOKEN $URL $*"\n')
    Path(program).chmod(0o755)
    script = imported.script()
    assert SECRET not in script
    env["PATH"] = f"{Path.cwd()}:/usr/bin:/bin"
    return subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("content", "reads"),
    [
        ("# mine\nexport HF_TOKEN='{}'\n", "source held"),
        ("HF_TOKEN={}\nOTHER=1\n", "set -a; . ./held; set +a"),
        ("MY_KEY={}\n", "source held; export HF_TOKEN=$MY_KEY"),
        ("touch ran\nexport HF_TOKEN={}\n", "source held"),
        ("{}\n", "export HF_TOKEN=$(cat held)"),
        ("{}", 'export HF_TOKEN="$(< held)"'),
        (" {} \n", "read -r HF_TOKEN < held; export HF_TOKEN"),
    ],
)
def test_the_job_reads_the_file(read, content, reads):
    Path("held").write_text(content.format(SECRET))
    found = read(f"{reads}\n{USES}")
    assert "s.sh:3: the secret HF_TOKEN: it stays in held" in "".join(found.left_out)
    imported = written(found)
    Path("held").write_text(content.format("renewed"))
    said = received(imported)
    assert said.startswith("renewed https://me:renewed@host ")
    assert said.endswith("--hub-token renewed --seed 7\n")
    assert not Path("ran").exists()
    Path("held").unlink()
    assert received(imported) == ""


def test_the_name_of_a_file_may_show_a_secret(read):
    Path("secrets.env").write_text(f"export URL={SECRET}\nSEED=7\n")
    imported = written(read("source secrets.env\nRUN --seed $SEED"))
    assert imported.values["megatron", "seed"] == "7"
    assert received(imported).split()[0] == SECRET


def test_a_servers_key_needs_no_variable(read):
    Path("held").write_text(SECRET)
    imported = written(read("vllm serve org/model --api-key $(cat held)"))
    assert f"--api-key {SECRET}" in received(imported, "vllm")
    assert "error" not in [finding.severity for finding in checks.check(imported)]


def test_what_no_line_can_read_is_left_to_the_environment(read):
    Path("held").write_text(f"me {SECRET}\n")
    found = read(f"read -r who HF_TOKEN < held; export HF_TOKEN\n{USES}")
    assert "the job takes $HF_TOKEN from its environment" in found.left_out[0]
    assert received(written(found), HF_TOKEN="given").startswith("given https://me:given@host")


def test_a_short_secret_changes_no_other_value(launch):
    Path("held").write_text("export DB_PASS=moe\nexport USE_AUTH=1\n")
    values = launch("source held\nRUN --save moe").values
    assert values["env", "DB_PASS"].template == "${DB_PASS}"
    assert (values["env", "USE_AUTH"], values["megatron", "save"]) == ("1", "moe")


def test_a_secret_in_the_script_itself_is_announced(read):
    assert read(f"export HF_TOKEN={SECRET}\ncurl -u me:hunter2 host\nRUN --seed 7").left_out == [
        "s.sh:2: curl -u me:•••••• host",
        "s.sh:3: no other file has the secret HF_TOKEN, so the profile holds it",
    ]
