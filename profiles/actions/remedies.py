"""A failed job's profile, with the settings of its failure's known fix."""

from itertools import count

from engines.errors import UserError
from engines.findings import Fix
from engines.jobs.job import Job
from engines.logs.diagnosis.failure import Failure
from profiles.actions import checks
from profiles.actions.draft import Draft, Edits
from profiles.core.profile import Profile, profile_of
from profiles.core.script_keys import COPIES
from profiles.document import document, store

_MODEL = "model.1."  # how a fix names the model that vLLM ran


def is_offered(job: Job, failure: Failure | None) -> bool:
    """Reads no file."""
    return bool(failure and failure.settings and job.own_folder)


def draft_for(job: Job, failure: Failure) -> Draft:
    """The job as it was launched, with the fix, saved as a new profile named NAME-fixed.

    The profile that it came from may have changed since, and so is left alone.
    """
    if not failure.settings:
        raise UserError("moetui knows no setting that would fix this failure")
    launched = profile_of(job)
    snapshot = document.read(job.folder.snapshot)
    if launched.is_a_scripts:  # as the script is now, and not as the job's copy of it
        snapshot = snapshot.without(COPIES.key).without(("kind",))
    text = snapshot.text
    name = f"{job.name.removesuffix('-fixed')}-fixed"
    path = store.path_for(name)
    draft = Draft(path, Edits(str(path), text, text, None, is_for_a_script=False))
    draft.apply(_fix_for(launched, failure))
    if not draft.is_changed:
        raise UserError("the job ran with these settings already")
    for number in count(2):
        if not path.exists():
            store.create(path, draft.edits.text)
        if document.read(path).text == draft.edits.text:
            break
        path = store.path_for(f"{name}-{number}")
    return Draft(path)


def _fix_for(profile: Profile, failure: Failure) -> Fix:
    models = sorted({key[1] for key in profile.values if key[0] == "model" and key[2:]})
    fix = {}
    for name, value in failure.settings.items():
        own = name
        if name.startswith(_MODEL) and len(models) == 1:
            own = f"model.{models[0]}.{name.removeprefix(_MODEL)}"
        elif name.startswith(_MODEL):
            raise UserError(f"set {name.removeprefix(_MODEL)} to {value} for the model that failed")
        elif name.startswith("megatron.") and checks.training_of(profile) is None:
            flag = name.replace("megatron.", "--")
            raise UserError(f"moetui does not see this job's flags: change {flag} in it")
        fix[own] = value or None
    return fix
