"""Files that a launch reads or writes. A missing one is only a warning: a node may see it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from engines.files import why_missing
from engines.findings import Finding, Fix, Severity
from engines.megatron import checkpoints
from engines.megatron.args import MegatronArgs, key_of
from engines.megatron.checkpoints import TRACKER
from engines.megatron.config import MegatronConfig

DAMAGED = "damaged-checkpoint"
OF_THE_CHECKPOINT = tuple(f"checkpoint-{of}" for of in ("model", "layout", "optimizer", "schedule"))
_BLENDS = ("data-path", "train-data-path", "valid-data-path", "test-data-path")
_FILES = (
    "vocab-file merge-file data-args-path per-split-data-args-path pretrained-checkpoint".split()
)
_SUFFIXES = [".idx", ".bin"]
_PREFIXES_LOOKED_AT = 200  # a blend can have thousands, and each is a trip to the file server


def of_launch(run: MegatronConfig, cwd: Path) -> list[Finding]:
    """With what the checkpoint holds, and the room for more."""
    findings = check(run, cwd)
    if {"load", "pretrained-checkpoint"} & run.given.keys() and all(
        f.rule != DAMAGED for f in findings
    ):
        from engines.megatron.loading import fit  # which a first start does without

        findings += fit.check(run, cwd)
    if "save" in run.given:
        from engines.megatron import space

        findings += space.check(run, cwd)
    return findings


def check(args: MegatronArgs, cwd: Path) -> list[Finding]:
    def values(flag: str) -> list[str]:
        words = args.given.get(flag, [])
        return [word for word in words if isinstance(word, str) and "://" not in word]

    def problems() -> Iterator[tuple[str, str, str]]:
        for flag in _BLENDS:
            plain_files = {"sft", "use-varlen-dataset"} & args.given.keys()
            if cause := _missing_data(values(flag), cwd, [""] if plain_files else _SUFFIXES):
                yield "missing-data", flag, cause
        for flag in (*_FILES, "tokenizer-model"):
            for name in values(flag):
                if (cause := why_missing(cwd / name)) and not _may_be_on_the_hub(args, flag, name):
                    yield "missing-file", flag, f"{cwd / name} {cause}"
        for name in values("load"):
            if cause := _no_checkpoint(cwd / name, resumes=name in values("save")):
                yield "missing-checkpoint", "load", f"{cwd / name} {cause}"
            step = checkpoints.latest(cwd / name)
            if (
                step
                and "ckpt-step" not in args.given
                and (cause := checkpoints.damage(cwd / name, step))
            ):
                yield DAMAGED, "load", f"in {cwd / name}, {cause}"
        for name in values("save"):
            if cause := _unwritable(cwd / name):
                yield "unwritable-save", "save", f"{cwd / name} cannot be written: {cause}"

    def finding(rule: str, flag: str, cause: str) -> Finding:
        fix = _nearby_data(args, flag, cwd) if rule == "missing-data" else {}
        severity: Severity = "error" if rule == DAMAGED else "warning"
        return Finding(severity, rule, f"--{flag}: {cause}", (key_of(flag),), fix)

    return [finding(*problem) for problem in problems()]


def _nearby_data(args: MegatronArgs, flag: str, cwd: Path) -> Fix:
    """The blend with each missing prefix mended, if all can be."""
    given = args.given[flag]
    words = [word for word in given if isinstance(word, str) and len(word.split()) == 1]
    if len(words) < len(given) or len(words) > _PREFIXES_LOOKED_AT:
        return {}
    mended = []
    for word in words:
        is_sound = _is_number(word) or not _missing_data([word], cwd, _SUFFIXES)
        if not (prefix := word if is_sound else _meant_prefix(word, cwd)):
            return {}
        mended.append(prefix)
    return {key_of(flag): " ".join(mended)}


def _meant_prefix(word: str, cwd: Path) -> str | None:
    """Without its suffix, with the ending that preprocessing adds, or in another letter case."""
    stem = word.removesuffix(".bin").removesuffix(".idx")
    guesses = [stem, f"{stem}_text_document"]
    with suppress(OSError, ValueError):
        name, others = Path(stem).name, islice((cwd / stem).parent.glob("*.idx"), 10_000)
        guesses += [
            stem.removesuffix(name) + p.stem for p in others if p.stem.lower() == name.lower()
        ]
    return next((guess for guess in guesses if not _missing_data([guess], cwd, _SUFFIXES)), None)


def _missing_data(words: list[str], cwd: Path, suffixes: list[str]) -> str | None:
    # Megatron reads pairs of a weight and a prefix only if there is an even number of words.
    is_weighted = len(words) % 2 == 0 and all(map(_is_number, words[::2]))
    prefixes = (words[1::2] if is_weighted else words)[:_PREFIXES_LOOKED_AT]
    causes = []
    for prefix in prefixes:
        paths = (f"{cwd / prefix.strip()}{suffix}" for suffix in suffixes)
        if cause := next((f"{p} {cause}" for p in paths if (cause := why_missing(p))), None):
            hint = "; name the prefix, without its suffix" * prefix.endswith((".bin", ".idx"))
            causes.append(cause + hint)
    more = f", and so for {len(causes) - 1} more" if len(causes) > 1 else ""
    return causes[0] + more if causes else None


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _may_be_on_the_hub(args: MegatronArgs, flag: str, name: str) -> bool:
    takes_names = args.given.get("tokenizer-type") in (["HuggingFaceTokenizer"], ["SFTTokenizer"])
    return (
        flag == "tokenizer-model" and takes_names and name.count("/") < 2 and name[:1] not in "./"
    )


def _no_checkpoint(folder: Path, *, resumes: bool) -> str | None:
    """Loading from where the job saves is how a run resumes, and its first start finds nothing."""
    if resumes or not why_missing(folder / TRACKER):
        return None
    return f"{why_missing(folder) or f'has no {TRACKER}'}, so training would start from scratch"


def _unwritable(folder: Path) -> str | None:
    nearest = next(path for path in (folder, *folder.parents) if not why_missing(path))
    if not nearest.is_dir():
        return f"{nearest} is not a folder"
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is read-only for you"
