"""What can be done with a quantising job's output: finish it, or serve it."""

import re
from pathlib import Path

import tomlkit

from engines.dts.quantizing import output
from engines.errors import UserError
from engines.weights import CONFIG
from profiles.core.profile import Profile
from profiles.document import store
from profiles.kinds.dts.spec import DtsSpec


def continued(profile: Profile, job_folder: Path) -> Profile:
    """The worker keeps whatever it finds finished in its output."""
    spec = profile.spec()
    if not (isinstance(spec, DtsSpec) and spec.quantizes):
        raise UserError(f"{profile.name} keeps no work to continue from: run it again")
    if spec.quantize.output:
        return profile
    return profile.with_value(("quantize", "output"), str(job_folder / output.IN_THE_JOB))


def save_serving_profile(model: Path) -> Path:
    """Returns the path of a new vLLM profile."""
    if not (model / CONFIG).is_file():
        raise UserError(f"{model} no longer holds a model")
    values = {"format": 1, "kind": "vllm", "mode": "serve", "model": {"1": {"path": str(model)}}}
    path = store.path_for(
        store.free_name("-".join(["serve", *re.findall(r"\w+", model.name)])[:80])
    )
    store.create(path, tomlkit.dumps(values))
    return path
