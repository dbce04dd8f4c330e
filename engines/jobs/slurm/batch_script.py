"""What a plan needs in order to run under sbatch and srun."""

import re
from collections.abc import Collection, Mapping, Sequence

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
# srun would lack the first under --export=NONE, and the second in Slurm 22.05 and 23.02.
FOR_SRUN = (
    "export SLURM_EXPORT_ENV=ALL",
    "[[ -z ${SLURM_CPUS_PER_TASK-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK",
)
ENDS_TOGETHER = "kill-on-bad-exit"  # or the other nodes would wait for one that has died
# torchrun dies of USR1, and kills its ranks 30 s after TERM, so only the ranks are signalled:
# the job's processes that have a LOCAL_RANK, while their parents have none.
_SIGNAL_RANKS = (
    'rank() { grep -qzx "SLURM_JOB_ID=$SLURM_JOB_ID" /proc/$1/environ'
    " && grep -qz ^LOCAL_RANK= /proc/$1/environ; };"
    ' ps -u "$UID" -o pid=,ppid= | while read -r pid parent;'
    " do rank $pid && ! rank $parent && kill -TERM $pid; done 2> /dev/null; true"
)
ASK_RANKS_TO_SAVE = (
    'ask_ranks_to_save() { srun --overlap --mpi=none --ntasks="$SLURM_JOB_NUM_NODES"'
    f" --ntasks-per-node=1 bash -c '{_SIGNAL_RANKS}'; }}"
)
_CPUS_PER_RANK, _GIB_PER_RANK = 4, 32  # a rank, NCCL's thread and two data loaders
RANK_ENV = {
    "RANK": Expand("${SLURM_PROCID}"),
    "LOCAL_RANK": Expand("${SLURM_LOCALID}"),
    "WORLD_SIZE": Expand("${SLURM_NTASKS}"),
}
_OF_THE_TASK = {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURMD_NODENAME"}


def request(
    given: Options, *, nodes: int, tasks_per_node: int, gpus_per_node: int, shares: Options
) -> Options:
    """The user's options, then the sizes and `shares` that they leave open."""
    sizes = {"nodes": nodes, "ntasks-per-node": tasks_per_node, "gpus-per-node": gpus_per_node}
    if "ntasks" in given:
        del sizes["ntasks-per-node"]
    if not gpus_per_node:
        del sizes["gpus-per-node"]
    return {
        **given,
        **{name: (str(n),) for name, n in sizes.items() if name not in given},
        **shares,
    }


def shares(named: Collection[str], *, ranks_per_node: int, tasks_per_node: int) -> Options:
    """Without a site's defaults, all of a node's ranks would get one core and little memory."""
    wanted: dict[str, tuple[Word, ...]] = {}
    if not {"cpus-per-task", "cpus-per-gpu", "exclusive"} & {*named}:
        wanted["cpus-per-task"] = (str(_CPUS_PER_RANK * ranks_per_node // tasks_per_node),)
    if not {"mem", "mem-per-cpu", "mem-per-gpu", "exclusive"} & {*named}:
        wanted["mem"] = (f"{_GIB_PER_RANK * ranks_per_node}G",)
    return wanted


def differs_by_task(word: Word) -> bool:
    return not _OF_THE_TASK.isdisjoint(variables_in(word))


def step(options: Options, command: Sequence[Word], env: Mapping[str, Word]) -> list[Word]:
    """The command under srun. What differs by task is left for a shell in each task to fill in."""
    srun: list[Word] = ["srun", *(option(name, words) for name, words in options.items())]
    count = max((at for at, word in enumerate(command, 1) if differs_by_task(word)), default=0)
    if not count and not env:
        return [*srun, *command]
    head = [quote_program(command[0]), *map(quote, command[1:count])] if count else []
    lines = [f"export {name}={quote(value)}" for name, value in env.items()]
    task = "\n".join([*lines, " ".join(["exec", *head, '"$@"'])])
    return [*srun, "bash", "-c", task, "task", *command[count:]]


def directive(name: str, words: tuple[Word, ...]) -> str:
    """One `#SBATCH` line. sbatch has quoting of its own, and no variables."""
    word = option(name, words)
    if isinstance(word, Expand):
        raise UserError(f"launch.slurm.{name} cannot expand: sbatch reads it before the job exists")
    if re.search("[\n\r]", word):
        raise UserError(f"launch.slurm.{name} has a line break, which an #SBATCH line cannot hold")
    return "#SBATCH " + "=".join(map(_for_sbatch, word.split("=", 1)))


def _for_sbatch(text: str) -> str:
    is_plain = re.fullmatch(r"""[^\s"'\\#]+""", text)
    return text if is_plain else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def option(name: str, words: tuple[Word, ...]) -> Word:
    """Joined by `=`, which an optional value needs. Slurm's lists have commas."""
    start = f"--{name}=" if words else f"--{name}"
    if all(isinstance(word, str) for word in words):
        return start + ",".join(map(str, words))
    templates = (w.template if isinstance(w, Expand) else w.replace("$", "$$") for w in words)
    return Expand(start.replace("$", "$$") + ",".join(templates))


def seconds_of(time: str) -> int | None:
    """As Slurm writes a time: minutes, m:s, h:m:s, or days-h with optional :m and :s."""
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", time.strip())):
        return None
    parts = [*map(int, found[2].split(":"))]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(n * unit for n, unit in zip(parts, units, strict=False))
