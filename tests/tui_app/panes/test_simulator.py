import re
import shutil

from engines.jobs import external
from profiles.core.registry import SIMULATION
from profiles.document import store
from profiles.estimating import calibrations
from tests.support import DATA, save_profile
from tests.tui_app.driving import dashboard
from tui_app.widgets.plot import Plot

MIXTRAL = store.BUNDLED / "mixtral-8x7b.toml"


def step(user):
    return float(re.search(r"([\d.]+) s a step", user.screen)[1])


async def test_each_edit_gives_a_new_estimate():
    async with dashboard(MIXTRAL) as user:
        await user.sees("✓ fits H100-SXM")
        in_configure = step(user)
        await user.press("6")
        await user.sees("activations")
        assert step(user) == in_configure
        await user.edit("micro-batch-size", "4")
        await user.sees("GiB too much for H100-SXM")
        await user.press("U", "j", "j", "enter")
        await user.sees("✓ fits H200-SXM")
        await user.edit("pipeline-model-parallel-size", "3")
        await user.sees("64 ranks are not divisible")
        await user.press("u", "1")
        await user.sees("✓ fits H200-SXM")


async def test_the_plot_follows_the_cursor():
    async with dashboard(MIXTRAL, size=(160, 48)) as user:
        await user.press("6")
        await user.sees("GB200")
        await user.enter("/micro-batch-size")
        await user.sees("Over micro-batch-size")
        _, memory = user.app.query(Plot)
        peaks = [gib for _, gib in await user.until(lambda: memory.points.get("peak"))]
        assert len(peaks) == 4
        assert peaks == sorted(peaks)


async def test_one_key_applies_what_a_search_finds():
    async with dashboard(MIXTRAL) as user:
        await user.press("6", "L")
        await user.enter("8")
        await user.sees("16 GPUs would do")
        await user.press("enter")
        await user.sees("The fastest that fit")
        best = float(re.search(r"([\d.]+) s a step[^\n]*\n[^\n]*Layers, by", user.screen)[1])
        await user.press("enter")
        await user.sees("✓ fits")
        assert step(user) == best
        await user.press("1")
        await user.sees("no errors · 16 ranks")
        await user.press("u")
        await user.sees("no errors · 64 ranks")


async def test_a_run_is_planned_from_a_config():
    async with dashboard(MIXTRAL) as user:
        await user.press("6", "P")
        await user.enter(str(DATA / "models/experts_unseen.json"))
        await user.sees("On which GPU?")
        await user.press("enter")
        await user.enter("lots")
        await user.sees("like 2T")
        await user.press("ctrl+u")
        await user.enter("5B")
        await user.sees("On how many GPUs?")
        await user.enter("2 ep=2")
        await user.sees("The fastest that fit")
        await user.press("enter")
        await user.sees("Name of the run")
        await user.enter("mine")
        await user.sees("Save as mine?")
        await user.sees("moetui run mine --set megatron.data-path=")
        await user.press("enter")
        await user.until(lambda: "Saved as mine" in user.messages)
        await user.sees("5B tokens in")
    text = store.find("mine").read_text()
    assert "expert-model-parallel-size = 2" in text
    assert "mock-data" not in text


async def test_a_search_can_be_cancelled():
    async with dashboard(store.BUNDLED / "deepseek-v3.toml") as user:
        await user.press("6", "L", "enter", "escape")
        await user.sees("EP traffic between nodes")
        assert "unsaved" not in user.screen


async def test_a_simulation_opens_here_and_its_layout_becomes_a_profile():
    async with dashboard(save_profile("idea", SIMULATION.template)) as user:
        await user.sees("2T tokens in")
        await user.edit("num_gpus", "100")
        await user.sees("num_gpus is 100, but")
        await user.press("u", "L")
        await user.enter("8")
        await user.sees("The fastest that fit")
        await user.press("enter")
        await user.sees("idea-layout")
        assert [path.stem for path in store.saved()] == ["idea-layout", "idea"]


async def test_an_unknown_vocabulary_is_assumed_and_said_so():
    text = MIXTRAL.read_text().replace("vocab-size = 32000\n", "")
    async with dashboard(save_profile("unknown", text)) as user:
        await user.press("6")
        await user.sees("a vocabulary of 128,000 is assumed")
        assert "✓ fits" in user.screen


async def test_predicted_beside_measured_and_calibrating_on_it():
    log = shutil.copy(DATA / "logs/megatron/healthy_pp2.log", ".")
    watched = external.of_log(store.find(log))
    async with dashboard(watched=watched, size=(160, 60)) as user:
        await user.sees("Predicted")
        while "Measured" not in user.screen:
            await user.press("]")
        assert re.search(r"Step +[\d.]+ s +[\d.]+ s +[-+]\d+%", user.screen)
        await user.press("6", "K", "enter")
        await user.enter("mine")
        await user.until(lambda: "Calibrated" in user.messages)
        assert calibrations.names() == ["mine"]
        await user.until(lambda: re.search(r"calibration +mine", user.screen))
        await user.press("K", "enter")
        await user.enter("mine")
        await user.sees("named 'mine' already")
