"""The help for the keys of a training profile."""

from engines.megatron.args import FLAGS
from profiles.core.keys import COMMON, RANKS, top
from profiles.core.simulator_keys import SETTINGS
from profiles.document.fields import of_flag

VERSION = top(
    "megatron_version", "text", "Megatron release to check against, as in 0.14; if unset, your own."
)
FIELDS = [
    top("script", "word", "Training script, or builtin for moetui's own trainer."),
    VERSION,
    top("extra_args", "words", "More words for the script, passed as they are."),
    *RANKS,
    *COMMON,
    *map(of_flag, FLAGS.values()),
    *SETTINGS,
]
