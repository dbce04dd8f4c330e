"""`moetui inspect`, `moetui checkpoints` and `moetui goodput`."""

import shutil
import sys
from argparse import Namespace
from dataclasses import asdict

from engines.guard import goodput as accounts
from engines.megatron import checkpoints as store
from engines.megatron.checkpoints import Checkpoint
from profiles.actions import inspection, run_timeline, saved
from profiles.actions.saved import Saved
from profiles.core import outputs
from tui_app import guard_words
from tui_app.cli import output


def inspect(args: Namespace) -> int:
    found = inspection.of(outputs.find_job(args.job))
    if args.json:
        output.as_json(found.described())
    else:
        output.say(found.message + "\n" * bool(found.ranks))
        if found.ranks:
            output.table(guard_words.ranks(found))
    return output.FAILED if found.blame.culprits else output.FINE


def checkpoints(args: Namespace) -> int:
    found = saved.find(args.job)
    if args.keep is not None:
        return _delete_old(args, found)
    if args.json:
        output.as_json([_describe(each, found) for each in found.checkpoints])
    elif found.checkpoints:
        rows = [guard_words.checkpoint(each, found) for each in found.checkpoints]
        output.say(str(found.folder))
        output.table([("STEP", "LOSS", "SIZE", "AGE", "WHOLE"), *rows])
    else:
        output.say(f"There is no checkpoint in {found.folder}.")
    return output.FINE


def _describe(each: Checkpoint, found: Saved) -> dict[str, object]:
    return {
        "step": each.step,
        "path": str(each.path),
        "size_gib": each.size_bytes / 2**30,
        "whole": each.is_whole,
        "damage": each.damage,
        "loss": found.losses.get(each.step),
        "written": each.written or None,
    }


def _delete_old(args: Namespace, found: Saved) -> int:
    going, agrees = saved.expendable(found.folder, args.keep), args.yes
    if not args.json:
        output.say(guard_words.deletion(going) if going else "There is no checkpoint to delete.")
    if going and not agrees and sys.stdin.isatty() and not args.json:
        print("Delete them? [y/N] ", end="", file=sys.stderr, flush=True)
        agrees = sys.stdin.readline().strip().lower() in ("y", "yes")
    for each in going if agrees else ():
        store.delete(each)
    if args.json:
        output.as_json([_describe(each, found) | {"deleted": agrees} for each in going])
    if going and not agrees:
        output.complain("nothing was deleted; --yes deletes them")
        return output.FAILED
    return output.FINE


def goodput(args: Namespace) -> int:
    job = outputs.find_job(args.job)
    spans = run_timeline.of(job)
    events = run_timeline.events(spans)
    if args.json:
        totals = accounts.totals(spans).items()
        output.as_json(
            {
                "useful_share": accounts.useful_share(spans),
                "causes": [
                    {"cause": c, "seconds": s, "gpu_hours": hours} for c, (s, hours) in totals
                ],
                "timeline": [*map(asdict, spans)],
                "events": [
                    {"event": e.event, "time": e.time, "message": e.message} for e in events
                ],
            }
        )
        return output.FINE
    width = min(shutil.get_terminal_size().columns, 120)
    bar = "".join(guard_words.MARKS[cause] for cause in guard_words.timeline(spans, width))
    output.say(f"{guard_words.headline(spans)}\n{bar}\n")
    output.table(guard_words.causes(spans))
    if events:
        output.say("")
        output.table(guard_words.events(events))
    return output.FINE
