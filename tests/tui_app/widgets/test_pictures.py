import pytest

from engines.megatron import checker
from profiles.actions import checks
from profiles.core import profile
from tests import launches
from tui_app.widgets.pictures import layers, ranks, schedule


def config_of(name, *sets):
    return checks.config_of(profile.load(name).overridden(sets, []))


def lines(text):
    return [line.rstrip() for line in text.plain.split("\n")]


def test_layers_by_rank_and_virtual_stage():
    drawn = lines(layers.draw(config_of("moe-v2-uniform"), 75, 8))
    assert drawn[:2] == ["rank 0│E│2│4│6│8│ = 4", "rank 1│1│3│5│7│L│ = 4"]


def test_dense_layers_and_mtp_are_marked():
    drawn = "\n".join(lines(layers.draw(config_of("deepseek-v3"), 75, 9)))
    assert "rank  0│E 1-3d│34-35│ = 5" in drawn
    assert "rank 14│30-31 │m    │ = 2" in drawn


@pytest.mark.parametrize(
    ("axis", "marks"),
    [("TP", "00112233"), ("EP", "01012323"), ("DP", "01012323"), ("PP", "01230123")],
)
def test_each_rank_is_marked_with_its_group(axis, marks):
    assert lines(ranks.draw(config_of("moe-v2-uniform"), axis, 75, 8))[1] == f"node 0 {marks}"


def test_all_256_nodes_are_in_view_at_2048_gpus():
    drawn = lines(ranks.draw(config_of("deepseek-v3"), "PP", 75, 10))
    assert drawn[0] == "128 PP groups of 16 ranks, over 16 nodes"
    assert "".join(drawn[-4:]) == ("▌" + "·" * 15) * 16


def test_the_schedule_and_its_bubble():
    sets = ["megatron.pipeline-model-parallel-size=2", "megatron.micro-batch-size=8"]
    assert lines(schedule.draw(config_of("tiny-moe", *sets), 75, 8))[:3] == [
        "bubble 33.3% with 2 microbatches",
        "rank 0 12··<1·<2",
        "rank 1 ·1<12<2··",
    ]


@pytest.mark.parametrize("box", [(75, 6), (66, 13), (100, 40)])
def test_every_picture_of_a_real_layout_fits_its_box(box):
    runs = [launches.config_of(case) for case in launches.recorded("measured")]
    for run in [*runs, config_of("deepseek-v3")]:
        assert checker.check(run, fixes=False).ok
        drawn = [layers.draw(run, *box), schedule.draw(run, *box)]
        drawn += [ranks.draw(run, axis, *box) for axis in ("TP", "EP", "PP", "DP")]
        for picture in map(lines, drawn):
            assert max(map(len, picture)) <= box[0], picture
            assert len(picture) <= box[1], picture
