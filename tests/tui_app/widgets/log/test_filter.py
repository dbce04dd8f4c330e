from engines.logs.view.selecting import pages
from engines.logs.view.selecting.selection import Selection
from engines.logs.view.selecting.severity import Severity
from tests.tui_app.widgets.log.viewing import LOG, NUMBERED, append, drawn, rows, styled, viewing

SIZE = (80, 16)
ERRORS = Selection(severity=Severity.ERROR)
RANKS = b"".join(b"[rank%d]: ready\n" % rank for rank in range(4)) + b"[rank2]: ERROR no\nend\n"


async def shows(user, *lines):
    await user.until(lambda: [*filter(None, rows(user.app.view))] == [*lines], timeout=20)


async def test_the_dialog_filters_by_severity_and_rank_and_undoes_both():
    async with viewing(RANKS, SIZE) as (view, user):
        await user.press("ampersand", "enter")
        await shows(user, "[rank2]: ERROR no")
        await user.press("ampersand", "j", "j", "enter")
        await user.enter("one")
        assert "'one' is no rank" in user.screen
        await user.press("ctrl+u")
        await user.enter("0-1")
        await shows(user, "No line matches the filter. & changes it.")
        assert view.border_title == "Log · errors · ranks 0-1"
        await user.press("ampersand", "G", "enter")
        await shows(user, *RANKS.decode().splitlines())


async def test_a_fold_grows_with_the_log():
    async with viewing(RANKS, SIZE) as (view, user):
        await user.press("F")
        await shows(user, "[4x ranks 0-3] ready", "[rank2]: ERROR no", "end")
        await append(view, b"[rank7]: ready\n")
        await shows(user, "[5x ranks 0-3,7] ready", "[rank2]: ERROR no", "end")
        LOG.write_bytes(b"anew\n")
        view.poll()
        await drawn(view)
        await shows(user, "anew")


async def test_a_jump_shows_its_line_and_a_search_keeps_to_the_filter():
    async with viewing(RANKS, SIZE) as (view, user):
        view.select(ERRORS)
        view.jump_to(RANKS.index(b"[rank1]"))
        await shows(user, "[rank1]: ready", "[rank2]: ERROR no")
        await user.enter("/rank")
        await user.until(lambda: styled(view, "underline") == "[rank2]: ERROR no", timeout=20)


async def test_rare_lines_are_found_in_turns_and_scrolled_through(monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 256)
    monkeypatch.setattr(pages, "_WALK_S", 0)
    content = b"".join(b"ERROR %d\n" % number + NUMBERED * 3 for number in range(6))
    async with viewing(content) as (view, user):
        view.select(ERRORS)
        await shows(user, "ERROR 3", "ERROR 4", "ERROR 5")
        await user.press("k", "k")
        await shows(user, "ERROR 1", "ERROR 2", "ERROR 3")
        await user.press("g", "j", "j")
        await shows(user, "ERROR 2", "ERROR 3", "ERROR 4")
        await user.press("j")
        await user.until(lambda: view.is_following, timeout=20)


async def test_keys_work_while_a_vast_log_is_filtered():
    with LOG.open("wb") as log:
        log.write(b"ERROR first\n")
        log.seek(500 << 30)  # sparse
        log.write(NUMBERED + b"ERROR last\n")
    async with viewing() as (view, user):
        view.select(ERRORS)
        await shows(user, "ERROR last")
        assert "filtering" in view.border_subtitle
        await user.press("g")
        await shows(user, "ERROR first")
