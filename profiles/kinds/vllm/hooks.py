"""What the front ends call for this kind."""

from profiles.core.hooks import Runner
from profiles.kinds.vllm import checking, import_list, planning, preflight
from profiles.kinds.vllm.spec import VllmSpec

RUNNER = Runner(
    VllmSpec,
    planning.plan,
    checking.check,
    preflight.preflight,
    "vllm",
    preflight.outline,
    preflight.summary,
    importer=import_list.read,
)
