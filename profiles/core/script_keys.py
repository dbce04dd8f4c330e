"""The keys of a profile that edits a script of the user's."""

from profiles.core.keys import top
from profiles.document.values import Key

SOURCE = top("source", "text", "Your bash or sbatch script. moetui runs it with the edits below.")
COPIES = top("copies", "text", "Folder of a job's copies of its files, read in their place.")
_BESIDE_THE_TABLES = {("extra_args",), ("launch", "nodes"), ("launch", "procs_per_node")}
_TABLES = {("megatron",), ("env",), *(("launch", name) for name in ("slurm", "srun", "torchrun"))}


def is_written(key: Key) -> bool:
    """Whether an edit of this key is one to the script's text."""
    return is_the_scripts(key) or key in _BESIDE_THE_TABLES


def is_the_scripts(key: Key) -> bool:
    """Whether the script may set this, so that only `false` takes it away."""
    return key[:-1] in _TABLES
