"""The built-in trainer under the probe. Rank 0 writes to $TIMES what its thread spent on each.

Two runs differ by far more than 1%, so the counting is timed within one.
"""

import atexit
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import moetui_experts

sys.path.insert(0, str(Path(__file__).parents[3]))
from engines.megatron.trainer import main

spent = Counter()


def timed(owner, name, account):
    function = getattr(owner, name)

    def timing(*arguments):
        began = time.thread_time()
        result = function(*arguments)
        spent[account] += time.thread_time() - began
        return result

    setattr(owner, name, timing)


def join_and_time(*arguments, join=main.join_ranks):
    """Megatron can be imported only once the trainer has prepared for it."""
    join(*arguments)
    from engines.megatron.trainer import loop, routing

    timed(loop._Training, "_step", "step")
    timed(routing.RoutingMonitor, "_count", "trainer")
    timed(routing.RoutingMonitor, "take_tokens", "trainer")
    timed(moetui_experts.Counter, "_safely", "probe")


if os.environ["RANK"] == "0":
    atexit.register(lambda: Path(os.environ["TIMES"]).write_text(json.dumps(spent)))
main.join_ranks = join_and_time
main.main(sys.argv[1:])
