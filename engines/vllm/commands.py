"""The commands of a sweep and of a server."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from engines.errors import UserError
from engines.jobs.plan import Step
from engines.jobs.sweep import MAX_STEPS, Resume, Sweep, SweepStep, find_marked, find_runner, marked
from engines.jobs.words import Options, Word, option_words
from engines.vllm.models import FLAG_OF, Model

# With any of these, the tokens that are run are not batch x (prompt + completion).
CHANGE_LENGTHS = frozenset(
    "dataset dataset-path n prefix-len random-prefix-len random-range-ratio".split()
)
_LONG_NAMES = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "dpl": "data-parallel-size-local",
    "dcp": "decode-context-parallel-size",
    "ep": "enable-expert-parallel",
    "q": "quantization",
    "tensor-parallel": "tensor-parallel-size",  # vLLM takes the start of a name
    "pipeline-parallel": "pipeline-parallel-size",
}
_SHORT_FLAGS = {f"-{short}": f"--{name}" for short, name in _LONG_NAMES.items()}
_PLAIN = (
    "probe_vllm() { :; }; probe_script() { :; }; note_models() { :; }; "
    'sweep() { to=$1; steps; }; step() { shift 2; "$@"; }; '
    'lists() { "$1" "${@:4}" --output-json "$to/$2/$2_tp$3.txt"; }; '
    'point() { lists "${@:1:3}" --num-prompts "$4" --input-len "$5" --output-len "$6"; }; '
    'with_server() { shift 3; server; "$@"; }; load_point() { "$1" --max-concurrency "$2" '
    '--num-prompts "$3" --random-input-len "$4" --random-output-len "$5"; }'
)
_FLAG = re.compile(r"--([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_LOOKS_LIKE_A_FLAG = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True)
class Benchmark:
    program: Step  # vLLM's own command, or Python and a script; with any wrapper
    is_script: bool = False
    takes_lists: bool = False
    paired: bool = False
    flags: Options | None = None
    extra: Step = ()


@cache
def library() -> str:
    return marked("vLLM", Path(__file__).with_name("points.sh").read_text("utf-8"))


def as_plain_calls(script: str) -> str:
    """An exported sweep as a script that only makes its calls, on the same lines."""
    for find in (_find_library, _find_load_library, find_runner):
        if ours := find(script):
            plain = _PLAIN + "\n" * script[ours].count("\n")
            script = script[: ours.start] + plain + script[ours.stop :]
    return script


def _find_library(script: str) -> slice | None:
    return find_marked(script, "vLLM", "# probe_vllm COMMAND...", "step_ended")


def _find_load_library(script: str) -> slice | None:
    return find_marked(script, "load", "# with_server HOST", "load_point")


def long_name(spelling: str) -> str:
    """Of a flag or a profile's key, without its first dashes."""
    name = spelling.lstrip("-").replace("_", "-")
    return _LONG_NAMES.get(name, name)


def split_flags(words: Sequence[Word]) -> tuple[dict[str, tuple[Word, ...]], list[Word]]:
    """The long options, of which the last counts, and the other words in their order."""
    options: dict[str, tuple[Word, ...]] = {}
    others: list[Word] = []
    name = None
    for word in words:
        text = word if isinstance(word, str) else word.template
        short, equals, value = text.partition("=")
        if match := _FLAG.fullmatch(_SHORT_FLAGS.get(short, short) + equals + value):
            name = long_name(match[1]) if "-" in match[1].replace("_", "-") else match[1]
            options[name] = (type(word)(value),) if equals else ()
            name = None if equals else name
        elif name and not _LOOKS_LIKE_A_FLAG.match(text):
            options[name] += (word,)
        else:
            name = None
            others.append(word)
    return options, others


def model_words(model: Model, flags: Options, extra: Step) -> list[Word]:
    """A model's own fields win over the flags that all models share."""
    own: dict[str, tuple[Word, ...]] = {
        FLAG_OF[field]: (str(value),)
        for field in ("tp", "dtype", "max_model_len", "gpu_memory_utilization")
        if (value := getattr(model, field)) is not None
    }
    if model.tp == 1 and ("config" in flags or "--config" in (*extra, *model.flags)):
        del own[FLAG_OF["tp"]]  # or it would overrule that file
    shared = {name: words for name, words in flags.items() if name not in own}
    return [*option_words(own | shared), *extra, *model.flags]


def server(program: Step, model: Model, flags: Options, extra: Step) -> Step:
    named = {"served-model-name": (model.name,), **flags}
    return (*program, "serve", model.path, *model_words(model, named, extra))


def benchmark_of(benchmark: Benchmark, model: Model) -> Step:
    """All that a model's points have in common."""
    words = ["--model", model.path, *model_words(model, benchmark.flags or {}, benchmark.extra)]
    if benchmark.is_script:
        return (*benchmark.program, *words)
    has_dataset = {"dataset", "dataset-name", "dataset-path"} & split_flags(words)[0].keys()
    dataset = () if has_dataset else ("--dataset-name", "random")
    return (*benchmark.program, "bench", "throughput", *words, *dataset)


def sweep(benchmark: Benchmark, models: Sequence[Model], folder: Word, resume: Resume) -> Sweep:
    paired = benchmark.paired
    count = sum(len(set(m.batches)) * len(m.lengths(paired=paired)) for m in models)
    if count > MAX_STEPS:
        raise UserError(f"the sweep has {count:,} points, and the limit is {MAX_STEPS:,}")
    commands = [(f"model_{n}", benchmark_of(benchmark, m)) for n, m in enumerate(models, 1)]
    steps = []
    for (function, command), model in zip(commands, models, strict=True):
        if benchmark.takes_lists:
            steps.append(_all_points(function, model, paired))
        else:
            is_confirmed = CHANGE_LENGTHS.isdisjoint(split_flags(command)[0])
            steps += _each_point(function, model, paired, is_confirmed)
    probe = ("probe_script" if benchmark.is_script else "probe_vllm", *benchmark.program)
    first = [probe, ("note_models", *(model.path for model in models))]
    return Sweep(folder, steps, "Throughput: |^Total num ", resume, commands, library(), first)


def _each_point(function: str, model: Model, paired: bool, is_confirmed: bool) -> list[SweepStep]:
    last = () if is_confirmed else ("unconfirmed",)
    return [
        SweepStep(
            _label(model, *([count] for count in point)),
            f"{model.stem}.log",
            ("point", function, model.name, *map(str, (model.tp, *point)), *last),
        )
        for point in model.points(paired=paired)
    ]


def _all_points(function: str, model: Model, paired: bool) -> SweepStep:
    lists = {field: getattr(model, field) for field in ("batches", "prompts", "completions")}
    flags = option_words({FLAG_OF[field]: tuple(map(str, v)) for field, v in lists.items()})
    label = _label(model, *lists.values()) + (" paired" if paired else " crossed")
    return SweepStep(
        label, f"{model.stem}.log", ("lists", function, model.name, str(model.tp), *flags)
    )


def _label(model: Model, *lists: Sequence[int]) -> str:
    batch, prompt, completion = (",".join(map(str, counts)) for counts in lists)
    return f"{model.name} tp={model.tp} batch={batch} prompt={prompt} completion={completion}"
