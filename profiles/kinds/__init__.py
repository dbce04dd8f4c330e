"""The registry of kinds.

A new kind is an entry in `KINDS`, a module of its name in this package, and a template. The help
for its keys is declared apart from that module, which the first frame does without.
"""

from engines.megatron.args import FLAGS
from profiles.fields import of_flag
from profiles.kinds import script_keys
from profiles.kinds.dts_keys import DTS
from profiles.kinds.keys import COMMON, RANKS, top
from profiles.kinds.kind import Kind
from profiles.kinds.prefetch_keys import PREFETCH
from profiles.kinds.simulator_keys import SETTINGS, SIMULATION
from profiles.kinds.vllm_keys import VLLM

TRAIN = Kind(
    "train",
    "a training script under torchrun",
    [
        top("script", "word", "Training script, or builtin for moetui's own trainer."),
        top("extra_args", "words", "More words for the script, passed as they are."),
        *RANKS,
        *COMMON,
        *map(of_flag, FLAGS.values()),
        *SETTINGS,
    ],
)
SCRIPT = Kind(
    "script",
    "a bash or sbatch script of yours, with edits",
    [*script_keys.FIELDS, *map(of_flag, FLAGS.values()), *SETTINGS],
)
COMMAND = Kind(
    "command",
    "any command",
    [top("command", "words", "The program and its arguments. No shell reads them."), *COMMON],
)
KINDS = {kind.name: kind for kind in (TRAIN, SCRIPT, VLLM, DTS, PREFETCH, SIMULATION, COMMAND)}
