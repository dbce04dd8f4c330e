"""Throughput sweeps and servers, with the user's own vLLM."""

from engines.vllm.log_reader import VllmReader
from profiles.kinds.runner import Runner
from profiles.kinds.vllm import checking, planning, preflight
from profiles.kinds.vllm.spec import VllmSpec

RUNNER = Runner(
    VllmSpec,
    planning.plan,
    checking.check,
    preflight.preflight,
    VllmReader,
    preflight.outline,
    preflight.summary,
)
