import subprocess
from pathlib import Path

import pytest

from engines.jobs import git
from engines.masking import Masker


def run(*words, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *words], check=True, capture_output=True, **options)


@pytest.fixture
def repo(tmp_path):
    folder = tmp_path / "repo"
    (folder / "sub").mkdir(parents=True)
    for name in ("sub/train.py", "model.py", "conf.yaml", ".env", "data.jsonl", "big.txt", "k"):
        (folder / name).write_text("first\n")
    run("init", cwd=folder)
    run("add", ".", cwd=folder)
    run("commit", "-m", "Start", cwd=folder)
    return folder


def recorded(repo, variables=()):
    return git.changes(repo / "sub/train.py", Masker(variables))


def test_the_patch_brings_the_whole_checkout_back(repo):
    run("config", "diff.noprefix", "true", cwd=repo)
    wanted = {"model.py": b"token = tokens_per_expert\r\n\xff\n", "new.py": b"staged\n"}
    for name, content in wanted.items():
        (repo / name).write_bytes(content)
    (repo / "k").unlink()
    run("add", "new.py", cwd=repo)
    patch = recorded(repo).encode(errors="surrogateescape")
    run("reset", "--hard", cwd=repo)
    run("apply", input=patch, cwd=repo)
    assert {name: (repo / name).read_bytes() for name in wanted} == wanted
    assert not (repo / "k").exists()


def test_no_secret_or_data_is_copied(repo):
    (repo / "model.py").write_text('lr = 3\napi_key = "hunter-1"\nlogin("hunter-2")\n')
    (repo / "conf.yaml").write_text("wandb:\n  api-key: hunter-3\n  project: moe-runs\n")
    (repo / ".env").write_text("X=hunter-4\n")
    (repo / "data.jsonl").write_text("hunter-5\n")
    (repo / "untracked.py").write_text("hunter-6\n")
    (repo / "k").write_text("-----BEGIN RSA PRIVATE KEY-----\nhunter-7\n")
    (repo / "sub/train.py").write_text("export HF_TOKEN=hunter-8\n")
    patch = recorded(repo, [("WANDB_API_KEY", "hunter-2")])
    assert "hunter" not in patch
    assert all(text in patch for text in ("+lr = 3", "moe-runs", "data: .env", "private key: k"))


def test_a_large_file_is_named_and_leaves_room_for_the_rest(repo):
    (repo / "big.txt").write_text("line\n" * 300_000)
    (repo / "model.py").write_text("lr = 3\n")
    patch = recorded(repo)
    assert patch.startswith("# left out, as it is too large: big.txt\n")
    assert "+lr = 3" in patch
    assert len(patch) < 1000


def test_outside_a_repository():
    assert git.describe(Path()) == (None, False)
