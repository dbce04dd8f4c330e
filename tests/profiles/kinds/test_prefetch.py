import json
import sys
from pathlib import Path

import pytest

from engines.prefetch import requirements
from profiles.actions import checks, gate
from profiles.core import profile
from tests.support import DATA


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
    ("change", "words"),
    [
        ({"model_type": "deepseek_v3"}, "model_type is 'deepseek_v3'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "RoPE type is 'yarn'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization is 'fp8'"),
        ({"num_local_experts": "8"}, "must be a whole number"),
        ({"num_local_experts": 512, "num_experts_per_tok": 100}, "cache 48 cannot hold the 100"),
    ],
)
def test_a_checkpoint_that_would_not_run_is_refused_before_the_launch(change, words):
    config = json.loads((DATA / "prefetch/mixtral/config.json").read_text())
    Path("config.json").write_text(json.dumps(config | change))

    def about_the_model(*sets):
        findings = gate.prepare(demo("prefetch.model=.", *sets)).findings
        return [f.message for f in findings if f.severity == "error" and f.rule != "interpreter"]

    assert words in about_the_model()[0]
    assert about_the_model("prefetch.steps=0") == []


def test_an_interpreter_without_the_extension_is_told_what_to_install(monkeypatch):
    Path("bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    Path("bare").chmod(0o755)
    (finding,) = gate.prepare(demo("launch.python=./bare")).findings
    assert "./bare lacks mlx and moetui_prefetch" in finding.message
    assert "pip install ./ext" in finding.message
    monkeypatch.setenv("PATH", "")
    assert "no C++20 compiler" in requirements.remedy()
