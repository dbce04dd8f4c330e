"""Puts a launch to the user's own Megatron, in their interpreter. It runs their code."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from engines.findings import Finding, errors_first
from engines.jobs.words import Word, quote
from engines.megatron import checker
from engines.megatron.checker import Verdict
from engines.megatron.config import MegatronConfig

RULE, NO_ANSWER = "own-megatron", "no-answer"
_WORKER = Path(__file__).parents[1] / "worker.py"
_TIMEOUT_S = 300  # torch's first import from a busy file server takes minutes
_LONGEST_MESSAGE = 600
# The job's interpreter is the one beside its torchrun.
_FIND_PYTHON = """\
python=$(dirname "$(command -v {torchrun} || echo /nowhere/torchrun)")/python
[ -x "$python" ] || python={fallback}"""
# Megatron meets these in its process groups, its layers or its first step.
_AFTER_THE_VALIDATOR = frozenset(
    """
    ranks-by-expert-layout rank-order optimizer-instances sequence-by-tp batch-by-dp batch-ramp
    microbatch-group microbatches-for-interleaving heads-by-query-groups projection-by-tp mlp-by-tp
    moe-layer-pattern expert-width-by-etp shared-expert-width moe-with-tp-needs-sp local-layers
    topk-within-experts topk-within-groups probabilities-on-input sinkhorn-without-a-loss
    quantile-routing flex-needs-peers mtp-recompute quantized-widths quantized-tokens
    attention-backend attention-variables learning-rate-floor optimizer-state-formats
    precision-aware-optimizer data-split asynchronous-save memory-log-interval
    one-unit-of-progress gather-during-the-step width-of-plain-experts mla-and-tp
    """.split()
)
_OF_THE_PARSER = ("unknown-flag", "unknown-choice", "flag-value", "stray-word")


@dataclass(frozen=True)
class Question:
    script: Word
    words: Sequence[Word]
    world_size: int
    cwd: Path
    env: Mapping[str, Word]
    setup: Sequence[str]
    python: Word | None  # if None, the one that has the `torchrun`
    torchrun: Word = "torchrun"
    fallback: str = "python3"


@dataclass(frozen=True)
class Answer:
    ok: bool | None
    message: str = ""
    where: str = ""
    root: str | None = None  # of the Megatron that was imported
    python: str = ""


def ask(question: Question) -> Answer:
    """Never raises: what goes wrong is no verdict."""
    with tempfile.TemporaryDirectory(prefix="moetui-ask-") as folder:
        file, log = Path(folder, "answer.json"), Path(folder, "log")
        try:
            _run(_script(question, file), question.cwd, log)
            return Answer(**json.loads(file.read_text("utf-8")))
        except subprocess.TimeoutExpired:
            return Answer(None, f"it did not answer in {_TIMEOUT_S} s")
        except (OSError, ValueError) as error:
            lines = log.read_text("utf-8", "replace").strip().splitlines() if log.exists() else []
            return Answer(None, lines[-1] if lines else str(error))


def _script(question: Question, answer_file: Path) -> str:
    alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(question.world_size)}
    alone |= {"CUDA_VISIBLE_DEVICES": "", "TORCHDYNAMO_DISABLE": "1", "WANDB_MODE": "disabled"}
    exports = [f"export {name}={quote(word)}" for name, word in {**question.env, **alone}.items()]
    finding = _FIND_PYTHON.format(
        torchrun=quote(question.torchrun), fallback=quote(question.fallback)
    )
    python = f"python={quote(question.python)}" if question.python else finding
    words = [str(_WORKER), "engines.megatron.ask_worker", str(answer_file), question.script]
    command = 'exec "$python" ' + " ".join(map(quote, [*words, *question.words]))
    return "\n".join([*question.setup, *exports, python, command, ""])


def _run(script: str, cwd: Path, log: Path) -> None:
    path = log.with_name("ask.sh")  # a blend of data can be too long for one argument
    path.write_text(script, "utf-8", "surrogateescape")
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["bash", path],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            process.wait(_TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def with_answer(verdict: Verdict, answer: Answer, run: MegatronConfig) -> Verdict:
    """It has the last word on all that its parser and its validator check."""
    text = answer.message[:_LONGEST_MESSAGE] + f" ({answer.where})" * bool(answer.where)
    if answer.ok is None:
        message = f"your own Megatron gave no verdict: {text}"
        return replace(
            verdict, findings=[*verdict.findings, Finding("warning", NO_ANSWER, message)]
        )
    if not answer.ok:
        refusal = Finding("error", RULE, f"your own Megatron refuses it: {text}")
        return replace(verdict, findings=[refusal, *verdict.findings], shape=None)
    findings = [
        replace(f, severity="warning", message=f"{f.message} (but your own Megatron accepts it)")
        if f.severity == "error" and f.rule not in _AFTER_THE_VALIDATOR
        else f
        for f in verdict.findings
        if f.rule not in _OF_THE_PARSER
    ]
    return Verdict(
        errors_first(findings), [], verdict.shape or checker.shape_of(run), is_vouched=True
    )
