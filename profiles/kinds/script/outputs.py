"""The files that a script sends its training's output to."""

import glob
import os
import re

from engines.jobs.plan import Outputs
from engines.jobs.slurm import queries
from engines.shell import slurm
from engines.shell.script import Script, trainings
from engines.shell.shell import Shell
from engines.shell.state import OWN_OUTPUT, flattened
from engines.shell.unknowns import MARK

_JOB_IDS = ("SLURM_JOB_ID", "SLURM_JOBID")
_MOST = 16


def of(script: Script, is_batch: bool, is_followed: bool) -> Outputs:
    main: list[str] = []
    others: list[str] = []
    shell = script.read() if is_followed else None
    launches = (
        [each for each in trainings(shell) if not each.placement.is_submitted] if shell else []
    )
    for launch in launches:
        assert shell is not None
        out, errors = (flattened(sink) for sink in launch.sinks)
        patterns = [_pattern(shell, path) for path in (*out, *errors) if path != OWN_OUTPUT]
        if out and OWN_OUTPUT not in out:
            main.append(patterns[0])
            others += patterns
        elif OWN_OUTPUT not in errors:
            others += [_pattern(shell, path) for path in errors]
    if is_batch:
        options = slurm.header(script.text)
        cwd = os.path.join(script.assumptions.cwd, options.get("chdir") or "")  # noqa: PTH118
        output = options.get("output") or "slurm-%A_%a.out" * ("array" in options)
        own = [_of_slurm(cwd, name) for name in (output, options.get("error") or "")]
        main[:0] = own[:1] * (not queries.is_known_when_submitted(output))
        others += own
    main, others = ([*dict.fromkeys(filter(None, each))][:_MOST] for each in (main, others))
    return Outputs(main=tuple(main), others=tuple(each for each in others if each not in main))


def _pattern(shell: Shell, path: str) -> str:
    """Empty if not even its top folder is known."""

    def filled(mark: re.Match[str]) -> str:
        name = shell.unknowns[mark[0]].variable
        if name in _JOB_IDS:
            return Outputs.SLURM_ID
        is_known = name and not name.startswith("SLURM") and name != "HOSTNAME"
        return glob.escape(os.environ.get(name, "")) if is_known else "*"

    pattern = re.sub(r"\*+", "*", MARK.sub(filled, glob.escape(path)))
    return os.path.normpath(pattern) if re.match(r"/[^*]", pattern) else ""


def _of_slurm(cwd: str, name: str) -> str:
    def filled(match: re.Match[str]) -> str:
        return {"%j": Outputs.SLURM_ID, "%A": Outputs.SLURM_ID, "%%": "%"}.get(match[0], "*")

    pattern = re.sub(r"\*+", "*", re.sub(r"%\d*.", filled, glob.escape(name)))
    is_a_file = name and not name.startswith("/dev/")
    return os.path.normpath(os.path.join(glob.escape(cwd), pattern)) if is_a_file else ""  # noqa: PTH118
