import pytest

from engines.megatron import checker, stages
from profiles.actions import checks
from profiles.actions.draft import Draft
from profiles.core.profile import load
from profiles.document.values import Number
from tests.engines.megatron.rule_cases import BASE
from tests.engines.simulator.support import run
from tests.support import save_profile

PP, LAYOUT = "pipeline-model-parallel-size", "pipeline-model-parallel-layout"
SPLITS = {
    "layout": f'num-layers = 22\n{LAYOUT} = "Ett|(ttt|)*6ttL"',
    "ends": "num-layers = 22\ndecoder-first-pipeline-num-layers = 5\n"
    "decoder-last-pipeline-num-layers = 5",
    "hybrid": 'num-layers = 24\nhybrid-layer-pattern = "MEMEME|M*EMEM|EMEM*E|MEMEME"',
}


def saved(split):
    text = f'extends = "mixtral-8x7b"\n[megatron]\n{PP} = 4\n{SPLITS[split]}\n'
    ways = "num-layers-per-virtual-pipeline-stage", "num-virtual-stages-per-pipeline-rank"
    text += "".join(f"{way} = false\n" for way in ways)
    return save_profile("uneven", text + "expert-model-parallel-size = 2\n")


def layers_of(profile):
    launch = checks.config_of(profile)
    assert [each.message for each in checks.check(profile) if each.severity == "error"] == []
    counts = stages.layer_counts(launch)
    assert len(counts) % launch.pp == 0
    return counts


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("pp", [1, 2, 8, 16])
def test_the_split_follows_pp(split, pp):
    profile = load(str(saved(split)))
    changed = profile.overridden([f"megatron.{PP}={pp}"], [])
    assert checks.config_of(changed).pp == pp
    assert sum(layers_of(changed)) == sum(layers_of(profile))


@pytest.mark.parametrize("split", ["layout", "ends"])
@pytest.mark.parametrize("layers", [5, 23, 37])
def test_the_split_follows_the_layers_and_is_undone_with_them(split, layers):
    draft = Draft(saved(split))
    draft.set({("megatron", "num-layers"): Number(layers)})
    assert sum(layers_of(draft.profile)) == layers
    draft.undo()
    assert not draft.is_changed


def test_a_split_that_is_given_with_the_sizes_stays():
    given = ["megatron.num-layers=9", f"megatron.{LAYOUT}=Et|t|t|tL"]
    assert (
        load(str(saved("layout"))).overridden(given, []).values["megatron", LAYOUT] == "Et|t|t|tL"
    )


@pytest.mark.parametrize("sizes", ["--num-layers 13 PP 2", "--num-layers 16 PP 8"])
def test_the_checkers_fix_is_a_new_split(sizes):
    launch = run(f"{BASE} {sizes} --{LAYOUT} Et*4|t*4|t*4|t*4L", 8)
    (finding,) = (each for each in checker.check(launch).findings if each.severity == "error")
    assert f"megatron.{LAYOUT}" in finding.fix
    mended = launch.changed(finding.fix)
    assert (checker.check(mended).ok, mended.pp, mended.layers) == (True, launch.pp, launch.layers)
