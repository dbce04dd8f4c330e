"""The help for the keys of a script's profile."""

from engines.megatron.args import FLAGS
from profiles.core.keys import COMMON, RANKS, top
from profiles.core.script_keys import SOURCE
from profiles.core.simulator_keys import SETTINGS
from profiles.document.fields import of_flag
from profiles.kinds.train.keys import VERSION

FIELDS = [
    SOURCE,
    VERSION,
    top("extra_args", "words", "More words for the training script, after all of its own."),
    top("log_suffix", "text", "Goes into the names of its log files, as for each point of a grid."),
    *RANKS[:2],
    *(field for field in COMMON if field.name != "kind"),
    *map(of_flag, FLAGS.values()),
    *SETTINGS,
]
