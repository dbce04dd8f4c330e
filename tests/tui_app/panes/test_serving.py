"""A vLLM profile in the Simulator, and a load test in the vLLM pane."""

import re

from tests.profiles.kinds.vllm import support
from tests.tui_app.driving import dashboard
from tui_app.widgets.plot import Plot


def curves(user):
    return {label: points for plot in user.app.query(Plot) for label, points in plot.points.items()}


async def test_the_simulator_follows_edits_and_applies_a_layout():
    async with dashboard(support.write_server("Qwen3-235B-A22B-FP8")) as user:
        await user.press("6")
        await user.sees("Does not fit on 1 x H100-SXM")
        await user.press("L")
        await user.enter("8")
        await user.sees("Most tokens a GPU first")
        layout = re.search(r"(TP\d.*?)  ", user.screen)[1]
        await user.press("enter")
        await user.sees(f"Fits on 8 x H100-SXM as {layout}")
        await user.press("p")
        await user.sees("tok/s a GPU by tok/s a user")
        _, for_a_gpu = zip(*max(curves(user).values(), key=len), strict=True)
        assert for_a_gpu[0] > 10 * for_a_gpu[-1]  # the slowest for a user comes first


async def test_a_load_test_is_plotted_beside_the_estimate():
    path = support.write_profile("gpt-oss-20b", batches=(1, 4, 16), more='mode = "load"')
    support.published("gpt-oss-20b")
    support.run(path, "load.tpot_ms=20", f"serve.port={support.free_port()}")
    async with dashboard(size=(160, 48)) as user:
        await user.until(lambda: user.app._feed.index.jobs)
        await user.press("3")
        await user.sees("★ 4 users")
        await user.sees("TPOT p90")
        await user.until(lambda: len(curves(user).get("estimate", ())) == 3)
        assert [ms for _, ms in curves(user)["p99"]] in ([12, 18, 42], [100, 160, 400])
        assert [ms for _, ms in curves(user)["★"]] in ([13.5], [120])
