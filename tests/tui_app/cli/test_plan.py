import json
from pathlib import Path

import pytest

from engines.errors import UserError
from engines.planning import budget, tokens
from profiles.actions import checks
from profiles.core.profile import load
from profiles.document import store
from profiles.estimating import cases
from profiles.estimating.planning import Planner
from tests.support import DATA, moetui, moetui_json, needs_trainer
from tests.training import dataset

MODELS = DATA / "models"
EXPECTED = json.loads((MODELS / "expected.json").read_text())
SMALL = MODELS / "experts_unseen.json"
ON_TWO = ("--gpu", "H100", "--gpus", 2, "--tokens", "1B")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_models_count_is_that_of_transformers(name):
    (found,) = moetui_json("estimate", MODELS / name)
    assert found["params_total"] == EXPECTED[name]["params_total"]
    assert found["params_trained"] == pytest.approx(found["params_total"], rel=0.03)


@pytest.mark.parametrize("name", ["experts_unseen", "hybrid_layers", "no_dense_width"])
def test_a_plan_is_ready_but_for_its_data(name):
    made = moetui_json("plan", MODELS / f"{name}.json", *ON_TWO, "-o", "run.toml")
    flags = {key[1]: value for key, value in load("run.toml").values.items() if key[1:]}
    each = int(flags["global-batch-size"]) * int(flags["seq-length"])
    assert 0 <= int(flags["train-iters"]) * each - 1e9 < each
    assert made["days_range"][0] < made["days"] < made["days_range"][1]
    assert made["days"] > int(flags["train-iters"]) * made["step_s"] / 86400
    assert made["checkpoint_gib"] == pytest.approx(14 * made["params_trained"] / 2**30)
    assert {"megatron.lr", "launch.slurm.time"} <= {each["key"] for each in made["assumptions"]}
    script = moetui("export", "run.toml").stdout
    for word in ("--save-interval", "--lr-warmup-iters", "--time", "--job-name", "--overlap-grad"):
        assert word in script
    assert "--mock-data" not in script
    assert "error" not in [found.severity for found in checks.check(load("run.toml"))]
    assert moetui_json("estimate", "run.toml")[0]["days"] == made["days"]
    assert "exists already" in moetui("plan", SMALL, *ON_TWO, "-o", "run.toml", status=2).stderr


def test_what_is_set_or_pinned_stays():
    sets = ["megatron.save-interval=7", "megatron.lr=5e-5", "launch.slurm.time=0-01"]
    options = [*(f"--set={each}" for each in sets), "--pin=pp=2", "--pin=recompute=full"]
    made = moetui_json("plan", SMALL, *ON_TWO, "--tokens=100B", *options, "-o", "run.toml")
    text = Path("run.toml").read_text()
    for line in ("save-interval = 7", "pipeline-model-parallel-size = 2", 'granularity = "full"'):
        assert line in text
    assert "exit-duration-in-mins = 50" in text
    assert made["chain"] >= made["jobs"] - 1 >= made["days"] * 24 - 1 > 0
    assert not {"megatron.lr", "megatron.save-interval"} & {a["key"] for a in made["assumptions"]}


def test_data():
    dataset("web", [300_000, 700_000])
    dataset("code", [50_000])
    blend = ["--set=megatron.data-path=3 web 1 code", "--set=megatron.split=1,0,0"]
    made = moetui_json("plan", SMALL, *ON_TWO, *blend)
    figures = [(each["tokens"], each["share"], each["epochs"]) for each in made["data"]]
    assert figures == [(1_000_000, 0.75, 750), (50_000, 0.25, 5000)]
    assert "many-epochs" in [each["rule"] for each in made["findings"]]
    dataset("code", [50_000], largest=40_000)
    done = moetui("plan", SMALL, *ON_TWO, *blend, "-o", "run.toml", status=1)
    assert "code holds the token id 40,000, but the vocabulary has 2,048" in done.stderr
    assert not Path("run.toml").exists()
    Path("code.idx").write_bytes(b"MMIDIDX")
    assert "not a whole index" in moetui("plan", SMALL, *ON_TWO, *blend).stdout


def test_the_days_of_the_planners_search_are_near_the_plans():
    file, published = cases.located(str(SMALL))
    ((_, profile),) = cases.profiles_in(file, ["simulator.tokens=100B"])
    planner = Planner(cases.of(profile).with_published(published))
    best = planner.case.search(2).best[0]
    assert best.estimate.days == pytest.approx(planner.plan(best, "run").estimate.days, rel=0.03)


def test_a_plan_is_a_row_of_the_search():
    moetui("plan", SMALL, *ON_TWO, "-o", "run.toml")
    rows = moetui_json("search", "run.toml")
    for number, row in enumerate(rows[:3], 1):
        assert moetui_json("plan", "run.toml", "--row", number)["step_s"] == row["step_s"]
    assert "from 1 to 10" in moetui("plan", "run.toml", "--row=0", status=2).stderr


def test_an_upper_bound_and_fp8():
    rows = moetui_json("search", "qwen3-30b-a3b", "--max-gpus=20", "--fp8", "--pin=tp=1,cp=1")
    assert {row["world_size"] for row in rows} == {16}
    assert "--moe-router-fusion" in rows[0]["args"]


@pytest.mark.parametrize("command", [["estimate"], ["search"], ["check"], ["plan", "--tokens=1B"]])
def test_an_unknown_family_is_refused_by_name(command):
    Path("config.json").write_text(
        json.dumps(json.loads(SMALL.read_text()) | {"model_type": "new"})
    )
    assert "model_type 'new'" in moetui(*command, "config.json", status=2).stderr


def test_a_flattened_profile_stands_alone():
    Path("base.toml").write_text('extends = "mixtral-8x7b"\n[megatron]\nlr = 3e-5\n')
    Path("mine.toml").write_text('extends = "base.toml"\n[megatron]\nswiglu = false\n')
    before = moetui("export", "mine.toml").stdout
    Path("mine.toml").write_text(moetui("flatten", "mine.toml").stdout)
    Path("base.toml").unlink()
    assert moetui("export", "mine.toml").stdout == before


def test_a_teams_profiles_are_found_by_name(monkeypatch):
    Path("team").mkdir()
    Path("team/base.toml").write_text('extends = "mixtral-8x7b"\n[megatron]\nlr = 3e-5\n')
    Path("mine.toml").write_text('extends = "base"\n')
    assert "no file or profile named 'base'" in moetui("export", "mine.toml", status=2).stderr
    monkeypatch.setenv("MOETUI_SHARED_PROFILES", f"/no/such/folder:{Path('team').absolute()}")
    assert "--lr 3e-5" in moetui("export", "mine.toml").stdout
    assert [path.stem for path in store.saved()] == ["base"]


def test_the_days_are_for_what_the_launch_trains():
    made = moetui_json("plan", SMALL, *ON_TWO, "--set=megatron.train-iters=50", "-o", "run.toml")
    assert made["tokens"] == pytest.approx(50 * made["tokens_per_s"] * made["step_s"])
    assert "plan makes the two agree" not in moetui("estimate", "run.toml").stdout
    assert (
        "plan makes the two" in moetui("estimate", "run.toml", "--set=simulator.tokens=1B").stdout
    )


def test_a_second_plan_leaves_the_firsts_checkpoints_alone():
    moetui("plan", SMALL, *ON_TWO, "-o", "first.toml")
    moetui("plan", "first.toml", "--tokens=5B", "-o", "second.toml")
    assert "first" not in Path("second.toml").read_text()
    assert 'load = "checkpoints/second"' in Path("second.toml").read_text()


def test_every_preset_fits_its_gpu():
    presets = [path.stem for path in store.bundled() if load(path.stem).kind.name == "train"]
    assert [each["name"] for each in moetui_json("estimate", *presets) if not each["fits"]] == []


def test_a_presets_time_limit_is_not_taken_for_the_partitions():
    made = moetui_json("plan", "mixtral-8x7b", "--tokens=1T", "--pin=tp=1,cp=1,pp=4,ep=8")
    assumed = {each["key"]: each["value"] for each in made["assumptions"]}
    assert (assumed["launch.slurm.time"], assumed["megatron_version"]) == ("24:00:00", "0.21")


@needs_trainer
@pytest.mark.slow
def test_a_plan_can_be_rehearsed():
    moetui("plan", SMALL, *ON_TWO, "--pin=ep=2", "-o", "run.toml")
    assert moetui_json("run", "run.toml", "--rehearse", "--wait")["state"] == "succeeded"


def test_counts_and_limits_as_they_are_typed():
    assert [*map(tokens.parse, ["2T", "1.5 b", "3e9", "1,000_000"])] == [2e12, 1.5e9, 3e9, 1e6]
    assert [*map(tokens.spell, [14.8e12, 3e11, 1_234_567])] == ["14.8T", "300B", "1234567"]
    for wrong in ("", "0", "-1T", "1,5T", "nan"):
        with pytest.raises(UserError, match="like 2T"):
            tokens.parse(wrong)
    limits = ["90", "90:30", "4:00:00", "2-0", "1-2:30", "UNLIMITED"]
    assert [*map(budget.minutes, limits)] == [90, 90, 240, 2880, 1590, None]
