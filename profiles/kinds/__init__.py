"""The registry of kinds, and the help for their keys.

A new kind is an entry here, a module of its name in this package, and a template.
"""

from engines.megatron.args import FLAGS
from profiles.fields import Entry, Field, of_flag
from profiles.kinds.kind import Kind


def _top(name: str, entry: Entry, help: str, default: str = "") -> Field:
    return Field((name,), "Profile", entry, help, default)


def _launch(name: str, entry: Entry, help: str, default: str = "", choices: str = "") -> Field:
    return Field(("launch", name), "Launch", entry, help, default, tuple(choices.split()))


def _sbatch(name: str, help: str) -> Field:
    return Field(("launch", "slurm", name), "sbatch options", "any", help)


_COMMON = (
    _top("extends", "text", "Profile to inherit from, such as your cluster's settings."),
    _top("kind", "text", "What the profile runs: train or command.", "train"),
    _launch("backend", "text", "Where the job runs.", "local", "local slurm"),
    _launch("cwd", "text", "Folder to run in; if unset, where moetui was started."),
    _launch("setup", "lines", "Shell lines run first, such as module load cuda."),
    _launch("wrapper", "words", "Command to run under, such as numactl --interleave=all."),
    _launch("log_dir", "text", "Folder for the log, if the home's quota is too small."),
    _sbatch("partition", "Part of the cluster to queue in."),
    _sbatch("time", "Time limit, as in 04:00:00 or 2-00:00:00."),
    _sbatch("account", "Project to charge. Any other option of sbatch can be added."),
)
_RANKS = (
    _launch("nodes", "integer", "Machines in the job.", "1"),
    _launch("procs_per_node", "integer", "Ranks on each machine: one for each GPU.", "1"),
    _launch(
        "launcher",
        "text",
        "What starts the ranks; none runs the script alone.",
        "torchrun",
        "torchrun srun none",
    ),
    _launch("python", "word", "Interpreter that has torch; if unset, torchrun is found on PATH."),
)

TRAIN = Kind(
    "train",
    "a training script under torchrun",
    [
        _top("script", "word", "Training script, or builtin for moetui's own trainer."),
        _top("extra_args", "words", "More words for the script, passed as they are."),
        *_RANKS,
        *_COMMON,
        *map(of_flag, FLAGS.values()),
    ],
)
COMMAND = Kind(
    "command",
    "any command",
    [_top("command", "words", "The program and its arguments. No shell reads them."), *_COMMON],
)
KINDS = {kind.name: kind for kind in (TRAIN, COMMAND)}
