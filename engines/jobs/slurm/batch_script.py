"""What a plan needs in order to run under sbatch and srun."""

import re
from collections.abc import Mapping, Sequence

from engines.errors import UserError
from engines.jobs.words import Expand, Options, Word, quote, quote_program, variables_in

GPU_OPTIONS = frozenset(
    "gpus gpus-per-node gpus-per-socket gpus-per-task gres tres-per-task".split()
)
# Where the ranks meet, unless the profile says. The script runs on the first node, whose name in
# Slurm need not be one that resolves. Jobs that share a node get different ports.
MEETING_POINT = {
    "MASTER_ADDR": "export MASTER_ADDR=$(hostname)",
    "MASTER_PORT": "export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))",
}
RANK_ENV = {
    "RANK": Expand("${SLURM_PROCID}"),
    "LOCAL_RANK": Expand("${SLURM_LOCALID}"),
    "WORLD_SIZE": Expand("${SLURM_NTASKS}"),
}
_OF_THE_TASK = {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME"}


def request(given: Options, *, nodes: int, tasks_per_node: int, gpus_per_node: int) -> Options:
    """The user's options, then the sizes that they leave open."""
    sizes = {"nodes": nodes, "ntasks-per-node": tasks_per_node, "gpus-per-node": gpus_per_node}
    if "ntasks" in given:
        del sizes["ntasks-per-node"]
    if not gpus_per_node:
        del sizes["gpus-per-node"]
    return {**given, **{name: (str(n),) for name, n in sizes.items() if name not in given}}


def differs_by_task(word: Word) -> bool:
    return not _OF_THE_TASK.isdisjoint(variables_in(word))


def step(options: Options, command: Sequence[Word], env: Mapping[str, Word]) -> list[Word]:
    """The command under srun. What differs by task is left for a shell in each task to fill in."""
    srun: list[Word] = ["srun", *(_option(name, words) for name, words in options.items())]
    count = max((at for at, word in enumerate(command, 1) if differs_by_task(word)), default=0)
    if not count and not env:
        return [*srun, *command]
    head = [quote_program(command[0]), *map(quote, command[1:count])] if count else []
    lines = [f"export {name}={quote(value)}" for name, value in env.items()]
    task = "\n".join([*lines, " ".join(["exec", *head, '"$@"'])])
    return [*srun, "bash", "-c", task, "task", *command[count:]]


def directive(name: str, words: tuple[Word, ...]) -> str:
    """One `#SBATCH` line. sbatch has quoting of its own, and no variables."""
    option = _option(name, words)
    if isinstance(option, Expand):
        raise UserError(f"launch.slurm.{name} cannot expand: sbatch reads it before the job exists")
    if re.search("[\n\r]", option):
        raise UserError(f"launch.slurm.{name} has a line break, which an #SBATCH line cannot hold")
    return "#SBATCH " + "=".join(map(_for_sbatch, option.split("=", 1)))


def _for_sbatch(text: str) -> str:
    is_plain = re.fullmatch(r"""[^\s"'\\#]+""", text)
    return text if is_plain else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _option(name: str, words: tuple[Word, ...]) -> Word:
    """Joined by `=`, which an optional value needs. Slurm's lists have commas."""
    start = f"--{name}=" if words else f"--{name}"
    if all(isinstance(word, str) for word in words):
        return start + ",".join(map(str, words))
    templates = (w.template if isinstance(w, Expand) else w.replace("$", "$$") for w in words)
    return Expand(start.replace("$", "$$") + ",".join(templates))
