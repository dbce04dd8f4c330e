import random
from pathlib import Path

from engines.jobs import external
from tests.support import iteration_line
from tests.tui_app.driving import dashboard
from tui_app.panes.jobs.curves import CurveBoard
from tui_app.widgets.plot import Plot

STEPS, SPIKE = 5000, 3210


def long_run():
    chance = random.Random(0)
    with Path("run.log").open("w") as log:
        log.write("  seq_length ..... 1000\n")
        for n in [*range(1, 2101), *range(2001, STEPS + 1)]:
            loss = 2 + 10 / n + chance.gauss(0, 0.01) + 5 * (n == SPIKE)
            log.write(iteration_line(n, loss, STEPS, 90_000.0 if n == 1 else 500.0))
            log.write(f"saving checkpoint at iteration {n} to x\n" * (n == 2000))
    return external.of_log(Path("run.log").absolute())


async def test_a_spike_is_found_zoomed_in_on_and_followed_to_its_line():
    async with dashboard(size=(120, 30), watched=long_run()) as user:
        await user.sees("▪ checkpoint ↻ restart")
        board = user.app.query_one(CurveBoard)
        board.focus()
        await user.until(lambda: board.is_exact and "↑ to" in user.screen)
        loss, step = [*board.query(Plot)][:2]
        assert 1.9 < loss.limits[0] < loss.limits[1] < 2.2
        assert step.limits[1] < 1
        await user.pilot.click(loss, offset=(loss.render_line(1).text.rindex("↑"), 3))
        await user.sees("step 3,210")
        await user.press("0", "comma")
        await user.sees("step 3,210")
        await user.press(*["plus"] * 7)
        assert [x for x, _ in loss.points["train"]] == [*range(SPIKE - 19, SPIKE + 20)]
        assert step.points["seconds"][0][0] == SPIKE - 19
        await user.press("l")
        await user.sees("step 3,211")
        await user.press("h", "t")
        await user.sees("step 3,210, 25.68M tokens")
        await user.press("enter")
        await user.sees(f"iteration {SPIKE:8d}/")


async def test_smoothing_a_log_scale_and_any_other_number():
    async with dashboard(watched=long_run()) as user:
        await user.sees("↻ restart")
        board = user.app.query_one(CurveBoard)
        board.focus()
        await user.until(lambda: board.is_exact)
        await user.press("z", "comma", "m")
        await user.sees("(mean 2.50")  # of the spike and the nine steps around it
        await user.press("o", "v")
        assert 1.07 < board.query(Plot).first().limits[1] < 1.15  # the logarithm of 12
        await user.press("0", "p", "j", "j", "enter")
        await user.sees("consumed_samples  ─ 40k")


async def test_with_a_stock_log_the_routing_view_has_the_mean_and_says_what_gives_more():
    lines = (iteration_line(n).rstrip() + " load_balancing_loss: 1.25 |\n" for n in range(1, 9))
    Path("run.log").write_text("".join(lines))
    async with dashboard(watched=external.of_log(Path("run.log").absolute())) as user:
        await user.sees("Loss  ─ train")
        await user.press("H")
        await user.sees("load balancing 1.25")
        assert "guard.probe = true" in user.screen


async def test_the_routing_view_opens_on_the_layer_that_collapsed():
    with Path("run.log").open("w") as log:
        for n in range(1, 81):
            layers = {at: [90, 110, 100, 100] * 2 for at in range(1, 61)}
            layers |= {37: [400, 400] + [0] * 6} if n > 50 else {}
            said = " | ".join(f"layer {at}: {counts}" for at, counts in layers.items())
            log.write(f" tokens per expert at iteration {n} | {said} |\n{iteration_line(n)}")
    async with dashboard(watched=external.of_log(Path("run.log").absolute())) as user:
        await user.sees("Layer 37's routing collapsed at iteration 51")
        await user.press("H")
        await user.sees("Layer 37: expert 0 of 0-7 has 400 of 800 tokens; 6 dead")
        assert user.screen.count(" 0.10") >= 59
        await user.press("enter")
        await user.sees("Layer 37 max violation  ─ 3  ● median 0.1")
