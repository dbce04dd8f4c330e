import json
import sys
from pathlib import Path

import pytest

from engines.prefetch import requirements
from profiles.actions import checks, gate
from profiles.core import profile


def demo(*sets):
    return profile.load("prefetch-demo").overridden(sets, [])


def test_the_demo_and_the_template_have_no_findings():
    Path("new.toml").write_text(demo().kind.template)
    assert checks.check(demo()) == checks.check(profile.load("new.toml")) == []


@pytest.mark.parametrize(
    ("sets", "severity", "words"),
    [
        (["prefetch.cache=1,64"], "error", "cache 1 cannot hold the 2 experts"),
        (["prefetch.batch=40", "prefetch.cache=31"], "error", "cannot hold the 32"),
        (["generate.top_k=33", "prefetch.width=33"], "error", "more than the 32 experts"),
        (["prefetch.readers=4,0"], "error", "prefetch.readers"),
        (["prefetch.cap=-1"], "error", "prefetch.cap"),
        (["prefetch.width="], "error", "at least one number"),
        (["generate.hidden=100"], "error", "generate.hidden"),
        (["prefetch.page_cache=off"], "error", "prefetch.page_cache"),
        ([f"prefetch.{k}={[*range(2, 15)]}" for k in ("cap", "cache", "width")], "error", "2,197"),
        (["prefetch.memory_gib=0.002"], "error", "memory_gib 0.002 cannot hold the 2 experts"),
        (["prefetch.memory_gib=0"], "error", "prefetch.memory_gib"),
        (["prefetch.prompt=Hello"], "warning", "no effect until prefetch.model is set"),
        (["prefetch.width=1"], "warning", "cannot cover the 2 experts"),
        (["prefetch.cache=256"], "warning", "holds all 256"),
        (["prefetch.page_cache=KEEP"], "warning", "do not measure the disk"),
        (["prefetch.model=m", "generate.ffn=8"], "warning", "generate.ffn has no effect"),
        (["script=mine.py"], "warning", "no effect on your own script"),
    ],
)
def test_a_slip_is_named_and_its_fix_mends_it(sets, severity, words):
    (finding,) = checks.check(demo(*sets))
    assert (finding.severity, words in finding.message) == (severity, True), finding
    if finding.fix:
        assert checks.check(demo(*sets, *(f"{k}={v}" for k, v in finding.fix.items()))) == []


@pytest.mark.parametrize("written", ["[2, 4, 4]", '"2, 4"', '["2", "4"]'])
def test_lists_are_crossed_however_they_are_written(written):
    Path("p.toml").write_text(f'kind = "prefetch"\n[prefetch]\nwidth = {written}\ncap = [0, 1]\n')
    points = profile.load("p.toml").spec().points
    assert [(point.width, point.cap) for point in points] == [(2, 0), (2, 1), (4, 0), (4, 1)]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "llama"}, "no layer with experts"),
        ({"model_type": "mixtral", "num_local_experts": 64, "num_experts_per_tok": 50}, "the 50"),
        ({"model_type": "only_mlx_lm_knows"}, None),
    ],
)
def test_a_checkpoint_is_judged_before_the_launch(config, words):
    sizes = {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 2, "vocab_size": 9}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    Path("config.json").write_text(json.dumps(sizes | config))
    Path("model.safetensors").touch()
    findings = gate.prepare(demo("prefetch.model=.", "prefetch.cache=48")).findings
    errors = [f.message for f in findings if f.severity == "error" and f.rule != "interpreter"]
    assert [words in error for error in errors] == [True] * bool(words)


def test_a_name_is_left_to_the_job_and_a_prompt_stays_text():
    request = gate.prepare(demo("prefetch.model=some/model", "prefetch.prompt=--it's $(here)"))
    assert not [finding for finding in request.findings if "prefetch.model" in finding.keys]
    assert "--prompt=--it's $(here)" in request.plan.steps[0]


def test_an_interpreter_without_the_extension_is_told_what_to_install(monkeypatch):
    Path("bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    Path("bare").chmod(0o755)
    (finding,) = gate.prepare(demo("launch.python=./bare")).findings
    assert "./bare lacks mlx and mlx_lm" in finding.message
    assert "pip install ./ext" in finding.message
    monkeypatch.setenv("PATH", "")
    assert "no C++20 compiler" in requirements.remedy()
