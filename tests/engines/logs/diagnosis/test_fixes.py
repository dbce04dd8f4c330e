import tomllib
from pathlib import Path

import pytest

from engines import home
from engines.logs.diagnosis import fixes
from engines.megatron.flags import catalogue
from tests.support import read_text

OOM = "torch.OutOfMemoryError: CUDA out of memory.\n"
OWN = Path(fixes.__file__).with_suffix(".toml")


def failure_in(text):
    return read_text(text).failures.failure


def teams(text, encoding="utf-8"):
    path = home.profiles_folder().with_name("fixes.toml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding)


def test_our_table_passes_the_checks_that_a_teams_must(monkeypatch):
    monkeypatch.setenv("MOETUI_FIXES", str(OWN))
    assert fixes.complaint() is None


def test_megatron_has_every_flag_that_a_fix_sets():
    entries = tomllib.loads(OWN.read_text())["fix"]
    flags = {flag for fix in entries for flag in fix.get("settings", {}).get("megatron", {})}
    assert flags
    assert [name for name in flags if catalogue.flag(name) is None] == []


@pytest.mark.parametrize(
    ("start", "advice", "settings"),
    [
        (
            "- arguments -\n  micro_batch_size ....... 4\n",
            "--micro-batch-size from 4 to 2",
            {"megatron.micro-batch-size": "2"},
        ),
        ("- arguments -\n  micro_batch_size ....... 1\n", "--recompute-granularity", {}),
        ("server_args=ServerArgs(mem_fraction_static=0.88)\n", "from 0.88 to 0.83", {}),
        ("vLLM API server version 1\n", "--max-num-seqs", {}),
        ("(TaskRunner pid=1) vLLM API server version 1\n", "actor_rollout_ref.rollout", {}),
        ("", "Use a smaller batch", {}),
    ],
)
def test_advice_fits_the_program_and_its_values(start, advice, settings):
    failure = failure_in(start + OOM)
    assert advice in failure.advice
    assert failure.settings == settings


TIMED_OUT = "[rank1]: torch.distributed.DistStoreError: wait timeout after 600000ms"
ILLEGAL = "[rank1]: RuntimeError: CUDA error: an illegal memory access was encountered"


@pytest.mark.parametrize(
    ("line", "after", "advice"),
    [
        ("helpers.cpp:9:10: fatal error: pybind11/pybind11.h: No such file", TIMED_OUT, "pybind11"),
        ("DeepEP dispatch forwarder timeout (RDMA meta), channel: 0", ILLEGAL, "NVSHMEM"),
        ("transport.cpp:275: init failed for transport: IBGDA", TIMED_OUT, "nvidia_peermem"),
        ("ibgda.cpp:1: cannot allocate mlx5dv_devx_uar", "", "RDMA rights"),
        ("n:1:2 [0] transport/nvls.cc:244 NCCL WARN Cuda failure 1 'bad'", "", "NCCL_NVLS_ENABLE"),
        ("AssertionError: NVTE_FUSED_ATTN set to 0, but expected 1", "", "Unset NVTE_FLASH_ATTN"),
        ("_pickle.UnpicklingError: Weights only load failed.", "", "Allow the class"),
        ("ValueError: ShardedTensor.flattened_range is not supported.", "", "dp_reshardable"),
        ("AssertionError: FP8 execution requires the height to be divisible by 8", "", "padding"),
        ("RuntimeError: 'x.size(0) <= num_max_dispatch_tokens_per_rank'", "", "SGLANG_DEEPEP"),
        ("FileNotFoundError: No such file: '/home/a/.triton/cache/b'", "", "TRITON_CACHE_DIR"),
        ("ValueError: Free memory on device (1/80 GiB) on startup is less than desired", "", "End"),
        ("ray.exceptions.RayChannelTimeoutError: Timed out", "", "RAY_CGRAPH_get_timeout"),
        ("AssertionError: Expandable segments are not compatible with memory", "", "ALLOC_CONF"),
        ("RuntimeError: Cannot re-initialize CUDA in forked subprocess.", "", "spawn"),
        ("(raylet) 2 Workers (tasks / actors) killed due to memory pressure", "", "host memory"),
    ],
)
def test_a_known_message_is_the_cause_and_gets_its_remedy(line, after, advice):
    failure = failure_in(f"{line}\n{after}\nsrun: error: n1: task 0: Exited with exit code 1\n")
    assert failure.text == line
    assert advice in failure.advice


def test_a_line_that_only_follows_from_the_failure_says_so():
    failure = failure_in("srun: error: n1: task 0: Exited with exit code 3\n")
    assert not failure.is_certain
    assert "does not name the cause" in failure.cause


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_teams_entry_comes_first(encoding, end):
    lines = ["[[fix]]", r"line = 'GPU (?P<gpu>\d) of (?P<rack>\w+)'", "advice = 'Tell {rack}.'"]
    teams(end.join([*lines, "settings.env.SKIP = '{gpu}'"]), encoding)
    failure = failure_in(OOM.replace("\n", " GPU 3 of north\n"))
    assert (failure.advice, failure.settings) == ("Tell north.", {"env.SKIP": "3"})


def test_only_a_logs_numbers_get_into_a_setting():
    teams("[[fix]]\nline = 'of (?P<x>.+)'\nadvice = 'Ours.'\nsettings.env.X = '{x}'")
    assert failure_in("KeyError: of $(reboot)\n").settings == {}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[[fix]", "line 1"),
        ("[fix]\nline = 'a'", "must begin with [[fix]]"),
        ("[[fix]]\nline = 'a'", "fix 1 needs advice"),
        ("[[fix]]\nline = '('\nadvice = 'a'", "bad expression"),
        ("[[fix]]\nline = 'a'\nadvise = 'a'", "'advise'"),
        ("[[fix]]\nkinds = 'nan'\nadvice = 'a'", "a list for kinds"),
        ("[[fix]]\nkinds = ['oom']\nadvice = 'a'", "no kind of failure"),
    ],
)
def test_a_broken_table_is_named_and_the_diagnosis_stands(text, fault):
    teams(text)
    failure = failure_in(OOM)
    assert failure.advice.startswith("Use a smaller batch")
    assert fault in failure.advice.partition("fixes.toml was not used")[2]
