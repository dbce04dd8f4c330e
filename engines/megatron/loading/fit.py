"""Where a launch differs from its checkpoint, by the checks of Megatron's `load_checkpoint`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from engines.files import why_missing
from engines.findings import Finding, Severity
from engines.megatron import checker, checkpoints, unknown_flags
from engines.megatron.args import FLAGS, as_fix
from engines.megatron.config import MegatronConfig
from engines.megatron.flags.spec import Undecided
from engines.megatron.loading import metadata, model
from engines.megatron.loading.metadata import Saved
from engines.megatron.rules.rule import EP, PP, TP, Change, Problem

Found = Iterator[tuple[Severity, Problem]]
_RESHARDABLE = ("fully_reshardable", "fully_sharded_model_space", "fsdp_dtensor")
_NO_OPTIMIZER = {"no-load-optim": True}
_OVERRIDE, _KEEP = "override-opt_param-scheduler", "use-checkpoint-opt_param-scheduler"


def check(run: MegatronConfig, cwd: Path) -> list[Finding]:
    place, is_resumed = _place(run, cwd)
    saved = metadata.of(place) if place else None
    if saved is None or "use-checkpoint-args" in run.given:
        return []
    rules: dict[str, Callable[[MegatronConfig, Saved, bool], Found]] = {
        "checkpoint-model": _model,
        "checkpoint-layout": _layout,
        "checkpoint-optimizer": _optimizer,
        "checkpoint-schedule": _schedule,
    }
    findings = []
    for name, rule in rules.items():
        with suppress(Undecided):
            for severity, problem in rule(run, saved, is_resumed):
                fix = checker.accepted_fix(run, problem.changes)
                keys = tuple({**as_fix(dict.fromkeys(["load", *problem.flags])), **fix})
                message = f"--load: the checkpoint {place} {problem.message}"
                is_doubted = rule in (_optimizer, _schedule) and _is_forked(run)
                findings.append(
                    Finding("warning" if is_doubted else severity, name, message, keys, fix)
                )
    return findings


def _place(run: MegatronConfig, cwd: Path) -> tuple[Path | None, bool]:
    """The folder that would be loaded, and whether training goes on from its step."""
    for flag in ("load", "pretrained-checkpoint"):
        name = next(iter(run.given.get(flag, [])), "")
        if not isinstance(name, str):
            break
        folder = cwd / name
        if name and not why_missing(folder / checkpoints.TRACKER):
            step = run.whole_number("ckpt-step") or checkpoints.latest(folder)
            place = folder / "release" if step is None else checkpoints.folder_of(folder, step)
            return place, flag == "load" and "finetune" not in run.given
    return None, False


def _is_forked(run: MegatronConfig) -> bool:
    return run.megatron.is_fork or unknown_flags.shows_a_fork(run.megatron, run.given)


def _model(run: MegatronConfig, saved: Saved, is_resumed: bool) -> Found:
    if found := [*model.differences(run, saved, is_resumed)]:
        # Converters save no schedule, and often leave sizes at their defaults.
        is_trusted = saved.scheduler and not (_is_forked(run) or run.unmodelled)
        is_certain = any(
            (each.is_asserted and is_resumed) or (each.breaks_loading and is_trusted)
            for each in found
        )
        change = {flag: value for each in found for flag, value in each.change.items()}
        message = f"is of another model: it has {'; '.join(each.text for each in found)}"
        yield ("error" if is_certain else "warning"), Problem(change, message, change)


def _layout(run: MegatronConfig, saved: Saved, _: bool) -> Found:
    if not saved.rank_folders:
        is_plain = run.ckpt_format == "torch" and "auto-detect-ckpt-format" not in run.given
        if is_plain and "ckpt-format" in run.given:
            message = "is a distributed one, which --ckpt-format torch cannot read"
            yield "error", Problem(["ckpt-format"], message, {"auto-detect-ckpt-format": True})
        return
    numbers = [name.split("_")[2:] for name in saved.rank_folders]
    counts = [len({*column}) for column in zip(*numbers, strict=False)]
    # A name has no number for PP 1, and none for EP 1.
    wanted = [run.tp, *[run.pp] * (run.pp > 1), *[run.ep] * (run.ep > 1)]
    if counts == wanted or run.etp != run.tp or run.moe_use_upcycling:
        return
    tp, *others = counts
    is_of_experts = len(others) == 1 and (saved.size(PP) or (1 if run.ep > 1 == run.pp else 2)) == 1
    pp, ep, *_rest = *[1] * is_of_experts, *others, 1, 1
    sizes = {TP: tp, PP: pp, EP: ep}
    changed = {
        flag: size
        for (flag, size), now in zip(sizes.items(), (run.tp, run.pp, run.ep), strict=True)
        if size != now
    }
    message = (
        f"has a file for each rank of TP {tp} x PP {pp} x EP {ep}, which cannot be resharded "
        f"to TP {run.tp} x PP {run.pp} x EP {run.ep}"
    )
    yield "error", Problem(changed, message, changed)


def _loads_the_optimizer(run: MegatronConfig, is_resumed: bool) -> bool:
    return is_resumed and not (run.no_load_optim or run.skip_train or run.moe_use_upcycling)


def _optimizer(run: MegatronConfig, saved: Saved, is_resumed: bool) -> Found:
    if not (_loads_the_optimizer(run, is_resumed) and saved.scheduler):
        if _loads_the_optimizer(run, is_resumed) and saved.args.get("no_save_optim"):
            message = "was saved without the optimizer's state"
            yield "warning", Problem(["no-load-optim"], message, _NO_OPTIMIZER)
        return
    kind, flag = saved.args.get("optimizer"), "use-distributed-optimizer"
    was_sharded = saved.args.get("use_distributed_optimizer")
    if kind in ("adam", "sgd") and kind != run.optimizer:
        message = f"holds the state of --optimizer {kind}, not of {run.optimizer}"
        yield "error", Problem(["optimizer"], message, _NO_OPTIMIZER)
    elif (
        kind == "adam" and was_sharded is (not run.use_distributed_optimizer) and not run.uses_fsdp
    ):
        message = (
            f"holds the optimizer's state as it is {'with' if was_sharded else 'without'} --{flag}"
        )
        yield "error", Problem([flag], message, {flag: was_sharded or None}, _NO_OPTIMIZER)
    elif run.use_distributed_optimizer and saved.sharding not in (None, *_RESHARDABLE):
        before: Change = {TP: saved.size(TP) or run.tp, PP: saved.size(PP) or run.pp}
        if not saved.rank_folders and [*before.values()] != [run.tp, run.pp]:
            message = (
                f"holds the optimizer's state as {saved.sharding}, which cannot go from "
                f"TP {before[TP]} x PP {before[PP]} to TP {run.tp} x PP {run.pp}"
            )
            yield "error", Problem([TP, PP], message, before, _NO_OPTIMIZER)


def _schedule(run: MegatronConfig, saved: Saved, is_resumed: bool) -> Found:
    given = {name.replace("opt-param", "opt_param") for name in run.given}
    if not _loads_the_optimizer(run, is_resumed) or {_OVERRIDE, _KEEP} & given:
        return
    differing = {
        flag: f"{text} {saved.scheduler[key]}, not {value}"
        for key, flag, text, value in _scheduled(run)
        if value is not None
        and isinstance(saved.scheduler.get(key), str | int | float)
        and saved.scheduler[key] != value
        and not (flag in FLAGS and run.has_own_choice(flag))
    }
    if differing:
        message = (
            f"has another schedule: {'; '.join(differing.values())}. --{_OVERRIDE} takes "
            f"this launch's, and --{_KEEP} keeps the old one"
        )
        yield "error", Problem(differing, message, {_OVERRIDE: True})


def _scheduled(run: MegatronConfig) -> Iterator[tuple[str, str, str, Any]]:
    """The scheduler's key, the flag behind it, its name for users, and its value."""
    yield "max_lr", "lr", "--lr", run.lr
    yield "min_lr", "min-lr", "--min-lr", run.min_lr
    yield "lr_decay_style", "lr-decay-style", "--lr-decay-style", run.lr_decay_style
    if "weight-decay-incr-style" not in run.given:
        yield "end_wd", "weight-decay", "--weight-decay", run.weight_decay
    if run.step_batch_size_schedule:
        return
    if run.train_iters:
        unit, batch = "iters", run.global_batch
        length, warm_up = run.train_iters * batch, run.lr_warmup_iters * batch
        decay = (run.lr_decay_iters or run.train_iters) * batch
    elif run.train_samples:
        unit, length, warm_up = "samples", run.train_samples, run.lr_warmup_samples
        decay = run.lr_decay_samples or length
    else:
        return
    share = run.lr_warmup_fraction
    yield "wd_incr_steps", f"train-{unit}", "samples in all", length
    yield "lr_decay_steps", f"lr-decay-{unit}", "samples of decay", decay
    warm = warm_up if share is None else share * decay
    yield "lr_warmup_steps", f"lr-warmup-{unit}", "samples of warm-up", warm
