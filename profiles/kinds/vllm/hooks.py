"""What the front ends call for this kind."""

from profiles.core.hooks import KindHooks
from profiles.kinds.vllm import checking, import_list, planning, preflight
from profiles.kinds.vllm.spec import VllmSpec

HOOKS = KindHooks(
    VllmSpec,
    planning.plan,
    checking.check,
    preflight.preflight,
    "vllm",
    preflight.describe,
    preflight.summary,
    importer=import_list.read,
)
