"""How both front ends put a plan into words."""

from engines.simulator.estimate import GIB
from profiles.estimating.planning import Plan
from tui_app import forecast_words as words
from tui_app import wording

SOURCE_HEADINGS = ("Data", "Tokens", "Share", "Epochs")
MOST_SOURCES = 20
_LONGEST_CHAIN = 100  # that `run --chain` queues at once


def summary(plan: Plan) -> list[str]:
    found, run = plan.estimate, plan.estimate.run
    kept = plan.disk_bytes // plan.checkpoint_bytes
    lines = [
        f"{words.budget(found)} on {found.scenario.gpu.name}",
        f"{words.model(run, plan.parameters)}; {words.layout(run)}",
        f"with {words.features(run)}; recompute: {words.recompute(run)}"
        + f"; layers by PP rank: {words.layers_by_rank(run)}" * (run.pp > 1),
        words.fit(found),
        ", ".join([words.step(found), *words.timing(found)]),
        f"{run.train_iters or 0:,} steps of {found.tokens_per_step:,} tokens{words.pauses(found)}",
        f"a checkpoint is {_size(plan.checkpoint_bytes)}; "
        f"{kept} at once need {_size(plan.disk_bytes)}",
    ]
    if limit := plan.profile.shown.values.get(("launch", "slurm", "time")):
        lines.append(f"{plan.jobs:,} job{'s' * (plan.jobs > 1)} of up to {limit}")
    return lines


def source_rows(plan: Plan) -> list[list[str]]:
    """The most repeated, of a long blend."""
    shown = plan.sources
    if len(shown) > MOST_SOURCES:
        shown = sorted(shown, key=lambda each: -(each.epochs or 0))[:MOST_SOURCES]
    rows = [
        [
            each.prefix,
            "?" if each.tokens is None else wording.number(each.tokens),
            "?" if each.share is None else f"{each.share:.1%}",
            "?" if each.epochs is None else f"{each.epochs:,.2f}",
        ]
        for each in shown
    ]
    more = len(plan.sources) - len(shown)
    return rows + [[f"and {more:,} more", "", "", ""]] * bool(more)


def remarks(plan: Plan) -> list[str]:
    """What is wrong or doubtful. That there is no data yet is left to `next_steps`."""
    lines = [f"{f.severity}: {f.message}" for f in plan.findings if f.rule != "no-data"]
    unread = [each.problem for each in plan.sources if each.problem]
    lines += (
        [f"warning: {unread[0]}" + f", and {len(unread) - 1} more" * (len(unread) > 1)]
        if unread
        else []
    )
    return lines + [f"note: {note}" for note in plan.notes]


def next_steps(plan: Plan, reference: str) -> list[str]:
    lacks_data = any(finding.rule == "no-data" for finding in plan.findings)
    count = min(plan.continuations, _LONGEST_CHAIN)
    options = " --set megatron.data-path=PREFIX" * lacks_data + f" --chain {count}" * bool(count)
    lines = ["It has no data yet: without any, Megatron trains on generated tokens."] * lacks_data
    if script := plan.missing_script:
        lines.append(f"{script} is not here: run it in Megatron's folder, or set launch.cwd.")
    lines.append(f"To submit it: moetui run {reference}{options}")
    if plan.jobs > _LONGEST_CHAIN + 1:
        lines.append(f"That queues {count + 1} of the jobs: `moetui resume` adds the rest later.")
    return lines


def _size(count: float) -> str:
    return f"{count / GIB / 1024:.1f} TiB" if count > 1024 * GIB else f"{count / GIB:.3g} GiB"
