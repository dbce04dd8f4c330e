"""The help for the keys that several kinds have."""

from collections.abc import Callable

from profiles.document.fields import Entry, Field


def top(name: str, entry: Entry, help: str, default: str = "") -> Field:
    return Field((name,), "Profile", entry, help, default)


def launch(name: str, entry: Entry, help: str, default: str = "", choices: str = "") -> Field:
    return Field(("launch", name), "Launch", entry, help, default, tuple(choices.split()))


def in_table(table: str, group: str) -> Callable[..., Field]:
    def field(name: str, entry: Entry, help: str, default: str = "", choices: str = "") -> Field:
        return Field((table, name), group, entry, help, default, tuple(choices.split()))

    return field


def _sbatch(name: str, help: str) -> Field:
    return Field(("launch", "slurm", name), "sbatch options", "any", help)


def _srun(name: str, help: str) -> Field:
    return Field(("launch", "srun", name), "srun options", "any", help)


_guard, _RESPONSES = in_table("guard", "Guard"), "notify stop restart"
COMMON = (
    top("extends", "text", "Profile to inherit from, such as your cluster's settings."),
    top("kind", "text", "What the profile runs, such as train or command.", "train"),
    launch("backend", "text", "Where the job runs.", "local", "local slurm"),
    launch("cwd", "text", "Folder to run in; if unset, where moetui was started."),
    launch("setup", "lines", "Shell lines run first, such as module load cuda."),
    launch("wrapper", "words", "Command to run under, such as numactl --interleave=all."),
    launch("log_dir", "text", "Folder for the log, if the home's quota is too small."),
    _sbatch("partition", "Part of the cluster to queue in."),
    _sbatch("time", "Time limit, as in 04:00:00 or 2-00:00:00."),
    _sbatch("account", "Project to charge. Any other option of sbatch can be added."),
    _srun("container-image", "Container to run in, through pyxis: a .sqsh file or an image."),
    _srun("container-mounts", "Folders that the container sees, as in /data:/data,/ckpt:/ckpt."),
    _guard("on_stall", "text", "What to do when steps stop coming.", "notify", _RESPONSES),
    _guard("on_failure", "text", "What to do when the job dies.", "notify", _RESPONSES),
    _guard("on_nan", "text", "What to do when the loss stays NaN.", "notify", _RESPONSES),
    _guard("stall_s", "any", "Seconds without a step that are a stall; if unset, it is learned."),
    _guard("max_restarts", "integer", "Restarts in a row with no newer checkpoint.", "3"),
    _guard("notify", "words", "Command that gets each event as JSON on standard input."),
    _guard(
        "save_before_limit",
        "any",
        "Save this long before the time limit, as in 10m; then continue.",
    ),
    _guard("probe", "switch", "Look inside the ranks, to name the one that hangs."),
)
# Of every kind whose jobs are sweeps. `moetui resume` sets it to always.
RESUME = Field(
    ("sweep", "resume"),
    "Sweep",
    "text",
    "When to resume the last identical sweep; always also retries failed steps.",
    "stopped",
    ("stopped", "always", "never"),
)
RANKS = (
    launch("nodes", "integer", "Machines in the job.", "1"),
    launch("procs_per_node", "integer", "Ranks on each machine: one for each GPU.", "1"),
    launch(
        "launcher",
        "text",
        "What starts the ranks. With none, the script runs once under Python.",
        "torchrun",
        "torchrun srun none",
    ),
    launch("python", "word", "Interpreter that has torch; if unset, torchrun is found on PATH."),
)
