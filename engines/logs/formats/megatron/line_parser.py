"""The lines of Megatron's log that carry numbers.

No pattern is anchored: launchers put prefixes on lines, and two ranks can share one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from engines.logs.metrics.charts import ExpertLoad
from engines.logs.parser import Row

_COUNT = r"\d{1,12}"
_NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf))"
# The bar that ends a field also shows that another rank did not cut the number short.
_FIELDS = r"(?P<fields>(?: ?[^|\[\n]{1,200}\|)+)"
_ITERATION = re.compile(rf"iteration +(?P<number>{_COUNT})/ *(?P<total>{_COUNT}) *\|{_FIELDS}")
_ANOTHER = re.compile(r"iteration +\d|seq_length")
_VALIDATION = re.compile(
    rf"validation(?:-(?P<set>\d{{1,3}}))? loss at iteration (?P<number>{_COUNT})"
    rf"(?P<test> on test set)?[^|]{{0,80}}\|{_FIELDS}"
)
_MEMORY = re.compile(
    rf"\[Rank (?P<rank>{_COUNT})\] \(after (?P<number>{_COUNT}) iterations\) memory \(MB\)"
    rf"(?P<fields>(?: \| [a-z ]+: {_NUMBER})+)"
)
_EXPERTS = re.compile(rf"tokens per expert at iteration (?P<number>{_COUNT}) \|")
_LAYER = re.compile(rf" layer ({_COUNT}): \[({_COUNT}(?:, {_COUNT})*)\] \|")
_MODEL_TFLOPS = re.compile(r"GPU utilization: (\d{1,9}\.\d{1,9})MODEL_TFLOP")  # Megatron-Bridge
_UNBARRED = re.compile(rf"\| [\w ]{{1,80}}: {_NUMBER}\s*$")
_LOADED = re.compile(rf"loaded checkpoint from .{{0,4096}} at iteration +({_COUNT})")
_SEQ_LENGTH = re.compile(rf" seq_length \.+ ({_COUNT})")
# A number may be followed by a total or a mean. A field that is no number is passed over.
_FIELD = re.compile(
    rf"([^|:]*):\s*({_NUMBER})(?:(?:Gi?B)? */[^|]*| \(avg [^|]*)?\s*(?:\||$)|[^|]*\|"
)
COUNTS = (
    "iteration",
    "total_iterations",
    "consumed_samples",
    "global_batch_size",
    "skipped_iterations",
    "nan_iterations",
)
_SHORT_NAMES = {
    "lm loss": "loss",
    "lm loss value": "loss",
    "lm_loss": "loss",  # GPT-NeoX
    "lm loss PPL": "perplexity",
    "elapsed time per iteration (ms)": "step_ms",
    "elapsed time per iteration (s)": "step_s",
    "throughput per GPU (TFLOP/s/GPU)": "tflops_per_gpu",
    "compute per GPU (TFLOP/s/GPU)": "tflops_per_gpu",  # Primus
    "tokens/s/GPU inst/harmonic mean": "tokens_per_s_per_gpu",
    "tokens per GPU (tokens/s/GPU)": "tokens_per_s_per_gpu",
    "tokens per gpu per second (tgs)": "tokens_per_s_per_gpu",  # Megatron-DeepSpeed
    "TFLOPs": "tflops_per_gpu",
    "reduced_train_loss": "loss",  # NeMo
    "train_step_timing in s": "step_s",
    "TFLOPS_per_GPU": "tflops_per_gpu",
    "lr": "learning_rate",
    "hip mem usage/free/total/usage_ratio": "memory_gib",  # Primus
    "rocm mem usage/free/total/usage_ratio": "memory_gib",
    "number of skipped iterations": "skipped_iterations",
    "number of nan iterations": "nan_iterations",
}

KEYWORDS = (b"iteration", b"seq_length", b"MODEL_TFLOP")


def iterations(line: str) -> Iterator[Row]:
    if "Training epoch" in line and _UNBARRED.search(line):  # NeMo puts no bar at the end
        line = line.rstrip() + " |"
    # Split first, or one line's fields would run on into those of the next.
    for piece in re.split(r"(?=iteration +\d+/)", line)[1:]:
        if (match := _ITERATION.match(piece)) and (fields := _fields(match["fields"])):
            step_ms = fields.pop("step_ms", None)
            yield {
                "iteration": int(match["number"]),
                "loss": fields.pop("loss", None),
                "step_s": fields.pop("step_s", None)
                if step_ms is None
                else round(step_ms / 1000, 9),
                "total_iterations": int(match["total"]),
                **{k: v for k, v in fields.items() if k not in ("iteration", "total_iterations")},
            }


def sole_iteration(line: str) -> dict[str, tuple[int, int]] | None:
    """Where each number is, if the line reports one step and nothing else that is read here."""
    match = _ITERATION.search(line)
    if not match or "iteration" in line[: match.start()] or line[match.end() :].strip():
        return None
    spans = _spans(line, *match.span("fields"))
    head = {"iteration": match.span("number"), "total_iterations": match.span("total")}
    is_shared = _ANOTHER.search(match["fields"]) or head.keys() & spans.keys()
    return head | spans if spans and not is_shared and match[0].isprintable() else None


def validations(line: str) -> Iterator[Row]:
    for match in _VALIDATION.finditer(line):
        if not match["test"] and (fields := _fields(match["fields"])):
            fields |= {"set": int(match["set"])} if match["set"] else {}
            yield {"loss": None, **fields, "iteration": int(match["number"])}


def memories(line: str) -> Iterator[Row]:
    for match in _MEMORY.finditer(line):
        sizes = {f"{name}_mb": size for name, size in _fields(match["fields"]).items()}
        yield {"iteration": int(match["number"]), "rank": int(match["rank"]), **sizes}


def expert_load(line: str) -> ExpertLoad | None:
    if not (match := _EXPERTS.search(line)):
        return None
    layers = _LAYER.findall(line, match.end())
    tokens = {int(layer): [int(n) for n in counts.split(",")] for layer, counts in layers}
    return ExpertLoad(int(match["number"]), tokens) if tokens else None


def model_tflops(line: str) -> float | None:
    match = _MODEL_TFLOPS.search(line)
    return float(match[1]) if match else None


def loaded_step(line: str) -> int | None:
    match = _LOADED.search(line)
    return int(match[1]) if match else None


def seq_length(line: str) -> int | None:
    match = _SEQ_LENGTH.search(line)
    return int(match[1]) if match else None


def _fields(text: str) -> dict[str, float]:
    numbers = {name: text[start:stop] for name, (start, stop) in _spans(text, 0, len(text)).items()}
    return {
        name: int(number) if name in COUNTS and number.isdigit() else float(number)
        for name, number in numbers.items()
    }


def _spans(line: str, start: int, stop: int) -> dict[str, tuple[int, int]]:
    spans: dict[str, tuple[int, int]] = {}
    while start < stop and (match := _FIELD.match(line, start, stop)):
        if label := (match[1] or "").strip():
            spans.setdefault(_name(label), match.span(2))
        start = match.end()
    return spans


@lru_cache(maxsize=256)
def _name(label: str) -> str:
    return _SHORT_NAMES.get(label) or re.sub(r"\W+", "_", label.lower()).strip("_")
