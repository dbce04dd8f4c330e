from tests.support import finished
from tests.tui_app.driving import dashboard


async def test_f_opens_a_failed_jobs_profile_with_the_fix_ready_to_run():
    job = finished("echo 'Failed to bind NVLink SHARP (NVLS)'; exit 1")
    async with dashboard(watched=job) as user:
        await user.sees("e jumps there")
        await user.press("f")
        await user.sees("NCCL_NVLS_ENABLE ")
        await user.press("r")
        await user.sees("export NCCL_NVLS_ENABLE=0")


async def test_f_says_when_there_is_no_fix():
    async with dashboard(watched=finished("exit 1")) as user:
        await user.press("f")
        assert "knows no setting" in user.messages
