"""Findings, fixes, pictures, import and rehearsal in the Configure pane."""

from pathlib import Path

import pytest

from engines.jobs import store as jobs
from profiles.core import profile
from profiles.document import store
from tests.support import DATA, MOETUI, needs_trainer, save_profile
from tests.tui_app.driving import Terminal, dashboard

UNIFORM = store.BUNDLED / "moe-v2-uniform.toml"


async def test_one_key_applies_the_fix_and_one_undoes_it():
    async with dashboard(UNIFORM) as user:
        await user.sees("f set --moe-router-group-topk to 1")
        await user.press("f")
        assert "no tokens" not in user.screen
        assert "no errors · 8 ranks = TP2 x PP2 x DP2" in user.screen
        await user.press("u")
        await user.sees("4 of 8 experts get no tokens")


async def test_each_finding_is_reached_and_an_inherited_flag_is_turned_off():
    child = save_profile("child", 'extends = "moe-v3-uneven"\n[megatron]\nfp16 = true\n')
    async with dashboard(child) as user:
        await user.sees("--bf16 excludes --fp16")
        await user.press("e")
        await user.sees("is even: 2/2/2/2")
        assert "e next (2 of 2)" in user.screen
        await user.press("f", "f", "s")
        assert "no errors" in user.screen
    assert "fp16" not in child.read_text()
    assert "decoder-first-pipeline-num-layers = false" in child.read_text()


async def test_the_pictures_follow_each_edit():
    async with dashboard(UNIFORM, size=(160, 48)) as user:
        await user.sees("rank 1│1│3│5│7│L│")
        await user.edit("num-layers", "6")
        await user.sees("rank 1│1│3│5│L│")
        assert "bubble 5.9% with 4 microbatches" in user.screen
        await user.press("b")
        await user.sees("node 0 00112233")
        await user.edit("num-layers", "7")
        await user.sees("Pictures appear once")


async def test_in_a_small_terminal_the_pictures_open_below_the_fields():
    async with dashboard(store.BUNDLED / "deepseek-v3.toml") as user:
        await user.sees("2048 ranks")
        for text in ("rank  0│E 1-3d│", "32 EP groups of 64 ranks", "bubble 3.0% with", "#SBATCH"):
            assert text not in user.screen
            await user.press("p")
            await user.sees(text)
            assert "pretrain_gpt.py" in user.screen
        await user.press("p")
        assert "p next" not in user.screen


async def test_import_asks_for_what_needs_a_program_and_opens_the_result():
    async with dashboard() as user:
        await user.press("i")
        await user.enter(str(DATA / "scripts/unresolved_gpu_count.sh"))
        await user.sees("nvidia-smi -L | wc -l")
        assert store.saved() == []
        await user.enter("4")
        await user.sees("Imported unresolved_gpu_count.sh")
        await user.press("enter")
        await user.sees("4 ranks = TP4")
    (saved,) = store.saved()
    assert profile.load(str(saved)).values["launch", "procs_per_node"] == "4"


async def test_import_takes_the_scripts_arguments_and_keeps_a_wrong_path_to_be_mended():
    Path("go.sh").write_text('mkdir -p out\ntorchrun --nproc_per_node $1 t.py --save "$2"\n')
    async with dashboard() as user:
        await user.press("i")
        await user.enter("go.s")
        await user.sees("✗")
        await user.enter("h 2 'my runs'")
        await user.sees("mkdir")
    assert profile.load(str(store.saved()[0])).values["megatron", "save"] == "my runs"


def test_the_dashboard_opened_on_a_script_shows_where_each_value_is_set():
    with Terminal(MOETUI, DATA / "scripts/crlf_line_ends.sh") as terminal:
        terminal.sees("ends.sh:")


@needs_trainer
@pytest.mark.slow
async def test_a_rehearsal_lists_its_changes_and_shows_the_starved_experts():
    flags = "tensor-model-parallel-size = 1\nexpert-tensor-parallel-size = 1\n"
    flags += "expert-model-parallel-size = 1\noverlap-moe-expert-parallel-comm = false\n"
    text = f'extends = "moe-v2-uniform"\nlaunch.procs_per_node = 2\n[megatron]\n{flags}'
    async with dashboard(save_profile("two", text), size=(160, 48)) as user:
        await user.press("R")
        await user.sees("--hidden-size 1024 -> 64")
        await user.press("enter")
        await user.sees("succeeded", timeout=300)
        await user.press("H")
        await user.sees("32 dead in all")
    assert [job.name for job in jobs.list_jobs()] == ["two-rehearsal"]
