import os
from pathlib import Path

import pytest

from engines.jobs.words import Expand
from engines.megatron import paths
from engines.megatron.args import MegatronArgs


def messages(*words):
    found = paths.check(MegatronArgs(words), Path.cwd())
    assert all(finding.severity == "warning" for finding in found)
    return [finding.message.replace(f"{Path.cwd()}/", "") for finding in found]


@pytest.fixture(autouse=True)
def files(home):
    Path("ckpt").mkdir()
    Path("empty").mkdir()
    for name in (
        "web.bin",
        "web.idx",
        "code.idx",
        "tok.model",
        "ckpt/latest_checkpointed_iteration.txt",
    ):
        Path(name).touch()


@pytest.mark.parametrize(
    "words",
    [
        "--data-path web --tokenizer-model tok.model --load ckpt --save new/deeper",
        "--data-path 0.3 web 0.7 web",
        "--data-path s3://bucket/web",
        "--load fresh --save fresh",
        "--tokenizer-type HuggingFaceTokenizer --tokenizer-model Qwen/Qwen3-30B-A3B",
    ],
)
def test_what_is_there_or_cannot_be_known(words):
    assert messages(*words.split(), "--vocab-file", Expand("$DIR/vocab")) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--data-path 1 code 1 none", "--data-path: code.bin does not exist, and so for 1 more"),
        ("--data-path web.bin", "name the prefix, without its suffix"),
        ("--valid-data-path none", "--valid-data-path: none.idx does not exist"),
        ("--tokenizer-model none.model", "--tokenizer-model: none.model does not exist"),
        ("--tokenizer-type HuggingFaceTokenizer --tokenizer-model ./none", "none does not exist"),
        ("--load none", "--load: none does not exist, so training would start from scratch"),
        ("--load empty", "empty has no latest_checkpointed_iteration.txt"),
        ("--save tok.model/run", "cannot be written: tok.model is not a folder"),
    ],
)
def test_what_is_missing(words, message):
    (found,) = messages(*words.split())
    assert message in found


def test_a_folder_that_is_read_only(monkeypatch):
    monkeypatch.setattr(
        os, "access", lambda path, mode: Path(path).name != "empty"
    )  # even for root
    assert messages("--save", "empty/run") == [
        "--save: empty/run cannot be written: empty is read-only for you"
    ]
