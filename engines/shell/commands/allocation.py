"""What a script finds around it in a job of Slurm's or PBS's."""

import re

from engines.shell import files, slurm, variables
from engines.shell.commands.builtins import change_folder
from engines.shell.shell import Shell
from engines.shell.state import Options, Variable
from engines.shell.unknowns import Question, UnknownValue, is_known

# What Slurm sets only once the job runs, and what each is on the first task.
_OF_THE_TASK = dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0")
_OF_THE_JOB = dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID", "SLURM_JOB_NODELIST", "SLURM_NODELIST"])
_NODE_FILE = "/var/spool/pbs/aux/nodes"
_MOST_HOSTS_LISTED = 128  # a loop over more would meet the limit on launches


def enter(shell: Shell, text: str) -> None:
    """The job that the directives of this script ask for, unless it is in one already."""
    placement = shell.state.placement
    if placement.sbatch is not None or placement.pbs is not None:
        return
    if options := slurm.header(text):
        enter_slurm(shell, options)
    elif lines := re.findall(r"^#PBS[ \t](.*)", text, re.MULTILINE):
        enter_pbs(shell, " ".join(lines))


def enter_slurm(shell: Shell, options: Options) -> None:
    state = shell.state
    given = shell.assumptions.answers
    if nodes := given.get("SLURM_NNODES") or given.get("SLURM_JOB_NUM_NODES"):
        options = {**options, "nodes": nodes}
    state.placement = state.placement._replace(sbatch=options, srun=None)
    _inherit(shell, {"SLURM_SUBMIT_DIR": state.cwd})
    if exported := options.get("export"):  # which srun takes as its own default
        _inherit(shell, {"SLURM_EXPORT_ENV": exported})
    enter_step(shell, options, None)
    if folder := options.get("chdir"):
        change_folder(shell, [folder])


def enter_step(shell: Shell, job: Options, step: Options | None) -> None:
    if step is not None and shell.assumptions.is_job:
        _withhold(shell, step.get("export") or shell.state.variable("SLURM_EXPORT_ENV").text)
    later = _OF_THE_JOB | _OF_THE_TASK
    marks = {
        name: shell.unknowns.mark(UnknownValue(variable=name, assumed=later[name]))
        for name in later
    }
    _inherit(shell, slurm.environment(job, step) | marks)
    for entry in ((job if step is None else step).get("export") or "").split(","):
        name, equals, value = entry.partition("=")  # as in `--export=ALL,NAME=value`
        if equals and name.isidentifier():
            shell.state.scope_of(name)[name] = Variable(variables.named(shell, name, value), "x")


def _withhold(shell: Shell, exported: str | None) -> None:
    names = [entry.partition("=")[0] for entry in (exported or "ALL").split(",")]
    if "ALL" not in map(str.upper, names) and is_known(*names):
        visible = shell.state.visible().items()
        shell.state.scopes = [{n: v for n, v in visible if n in names or n.startswith("SLURM")}]


def enter_pbs(shell: Shell, request: str) -> None:
    """`request` is the text of the directives, or of qsub's options."""
    options = dict(re.findall(r"\b(select|nodes|mpiprocs|ppn|ngpus|gpus)=(\d+)", request))
    state = shell.state
    state.placement = state.placement._replace(pbs=options)
    _inherit(shell, {"PBS_O_WORKDIR": state.cwd, "PBS_NODEFILE": _NODE_FILE})
    _inherit(shell, {"PBS_JOBID": shell.unknowns.mark(UnknownValue(variable="PBS_JOBID"))})
    slots = int(options.get("mpiprocs") or options.get("ppn") or 1)
    if lines := hosts(shell, slurm.count(options.get("select") or options.get("nodes")), slots):
        files.store(shell, _NODE_FILE, lines)


def hosts(shell: Shell, count: int | str | None, repeats: int = 1) -> str | None:
    """A line for each of the job's hosts, whose number is known though their names are not."""
    if not isinstance(count, int) or count > _MOST_HOSTS_LISTED or repeats > _MOST_HOSTS_LISTED:
        return None
    questions = (Question(f"HOST_{n}", "", "the job's hosts", False) for n in range(1, count + 1))
    marks = (
        shell.unknowns.mark(UnknownValue((question,), is_one_word=True)) for question in questions
    )
    return "".join(f"{mark}\n" * repeats for mark in marks)


def _inherit(shell: Shell, values: dict[str, str]) -> None:
    for name, value in values.items():
        shell.state.scopes[0][name] = Variable(shell.assumptions.answers.get(name, value), "e")
