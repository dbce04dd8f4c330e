from contextlib import suppress

import psutil
import pytest

from tests.tui_app.widgets.log.viewing import LOG, NUMBERED, rows, styled, viewing


async def lands_on(user, line):
    await user.until(lambda: styled(user.app.view, "underline") == line, timeout=20)


async def says(user, text):
    await user.until(lambda: text in user.app.view.border_subtitle, timeout=20)


def searchers():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):  # it has ended since it was listed
            if "serving" in " ".join(child.cmdline()):
                found.append(child)
    return found


async def test_each_key_searches_and_matches_are_stepped_through_and_round():
    async with viewing(NUMBERED) as (view, user):
        await user.press("g", *"/line 7")
        await lands_on(user, "line 7")
        await user.press("5")
        await lands_on(user, "line 75")
        await user.press("backspace")
        await lands_on(user, "line 7")
        for keys, line in [(["down"], 70), (["enter", "n"], 71), ("N", 70), ("N", 7), ("N", 79)]:
            await user.press(*keys)
            await lands_on(user, f"line {line}")
        assert "wrapped to the" in view.border_subtitle
        assert styled(view, "reverse") == "line 7" * 2


async def test_typing_triggers_no_key_and_escape_goes_back_to_where_it_was():
    async with viewing(b"xnf\n" + NUMBERED) as (view, user):
        await user.press(*"/xnf")
        await lands_on(user, "xnf")
        await user.press("escape")
        assert (view.is_following, user.app.noted) == (True, 0)


async def test_escape_clears_the_search_before_the_pane_gets_it():
    async with viewing(NUMBERED) as (view, user):
        await user.enter("/line 5")
        await lands_on(user, "line 5")
        await user.press("escape")
        assert (styled(view, "reverse"), user.app.noted) == ("", 0)
        await user.press("escape")
        assert user.app.noted == 1


async def test_tab_switches_between_text_and_expression():
    async with viewing(NUMBERED, size=(80, 5)) as (_, user):
        await user.press(*"/4.$")
        await says(user, "no match")
        assert "Find text:" in user.screen
        await user.press("tab")
        await lands_on(user, "line 40")
        assert "Find regex:" in user.screen
        await user.press("(")
        await says(user, "bad expression: missing )")


@pytest.mark.parametrize("ending", [["escape"], ["enter", "escape"], []])
async def test_a_long_search_shows_progress_and_ends_with_escape_or_the_app(ending):
    with LOG.open("wb") as log:
        log.seek(500 << 30)  # sparse
        log.write(NUMBERED)
    async with viewing() as (_, user):
        await user.press(*"/zz")
        await says(user, "searching 0%")
        await user.press(*ending)
        if ending:
            await user.until(lambda: not searchers(), timeout=20)
    await user.until(lambda: not searchers(), timeout=20)


async def test_a_secret_is_neither_found_nor_shown():
    secret = [("HF_TOKEN", "hunter22")]
    async with viewing(b"it is hunter22\n", variables=secret) as (view, user):
        await user.enter("/hunter22")
        await says(user, "no match")
        assert "hunter" not in "".join(rows(view)) + view.border_subtitle


async def test_a_match_far_along_a_wrapped_line_is_brought_into_sight():
    async with viewing(b"word " * 200 + b"needle\n" + NUMBERED) as (view, user):
        await user.enter("/needle")
        await user.until(lambda: styled(view, "reverse") == "needle", timeout=20)
