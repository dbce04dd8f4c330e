"""Which program wrote a log and with what settings, so that advice can fit it."""

import re
from dataclasses import dataclass, field
from functools import cache

from engines.logs.io.keywords import Keywords, line_at

# One that is built on another comes before it, since their flags differ.
_MARKS = {
    "slime": (b"MegatronTrainRayActor", b"/slime/ray/", b"/slime/backends/"),
    "verl": (b"/verl/trainer/", b"/verl/workers/", b"timing_s/step", b"(TaskRunner pid"),
    "swift": (b"/swift/cli/", b"[INFO:swift]", b"train_speed(s/it)"),
    "nemo": (b"/megatron/bridge/", b"/nemo_automodel/", b"/nemo_rl/", b"[NeMo ", b"MODEL_TFLOP"),
    "torchtitan": (b"[titan] ", b"/torchtitan/train"),
    "huggingface": (b"/transformers/trainer.py", b"'learning_rate': "),
    "sglang": (b"/sglang/srt/", b"server_args=ServerArgs(", b"Decode batch"),
    "vllm": (
        *(b"/vllm/v1/", b"/vllm/engine/", b"/vllm/entrypoints/", b"/vllm/model_executor/"),
        *(b"LLM engine (v", b"vLLM API server", b"(EngineCore", b"(VllmWorker", b"(Worker_"),
    ),
    "megatron": (b"/megatron/training", b"/megatron/core/", b"consumed samples:", b"- arguments -"),
}
_NAMES = (
    "micro_batch_size|global_batch_size|seq_length|train_iters|lr_warmup_iters|tensor_parallel_size"
    "|gpu_memory_utilization|max_model_len|mem_fraction_static"
)
_SETTINGS = Keywords(*_NAMES.encode().split(b"|"))
_SETTING = re.compile(
    rf"[ '(]({_NAMES})(?: \.{{3,}} |=|': )(\d{{1,15}}(?:\.\d{{1,9}})?)\b".encode()
)
_LONGEST = 32 << 10
_MOST_LINES = 2000  # in one block


@dataclass
class Program:
    name: str | None = None
    values: dict[str, str] = field(default_factory=dict)

    def recognise(self, block: bytes, start: int = 0) -> None:
        names = [*_MARKS]
        while before := tuple(names[: names.index(self.name)] if self.name else names):
            if (at := next(_marks(before).lines(block, start), None)) is None:
                return
            line = line_at(block, at, len(block))
            self.name = next(name for name in before if any(m in line for m in _MARKS[name]))
            start = at

    def read_settings(self, block: bytes) -> None:
        for _, at in zip(range(_MOST_LINES), _SETTINGS.lines(block), strict=False):
            for name, value in _SETTING.findall(line_at(block, at, _LONGEST)):
                self.values[name.decode()] = value.decode()

    @property
    def tensor_parallel_size(self) -> int | None:
        size = self.values.get("tensor_parallel_size", "")
        return int(size) if size.isdigit() else None

    def joined(self, other: "Program") -> "Program":
        name = next((name for name in _MARKS if name in (self.name, other.name)), None)
        return Program(name, other.values | self.values)


@cache
def _marks(names: tuple[str, ...]) -> Keywords:
    return Keywords(*(mark for name in names for mark in _MARKS[name]))
