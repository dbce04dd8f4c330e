"""The help for the keys of a training profile."""

from engines.megatron.args import FLAGS
from engines.megatron.releases import RELEASES
from profiles.core.keys import COMMON, RANKS, top
from profiles.core.simulator_keys import SETTINGS
from profiles.document.fields import Field, of_flag

VERSION = Field(
    ("megatron_version",),
    "Profile",
    "text",
    "Judge as this release would; if unset, as the checkout beside the script.",
    choices=tuple(release.name for release in reversed(RELEASES)),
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
