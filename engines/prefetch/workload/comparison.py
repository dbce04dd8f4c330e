"""Decodes on demand and with prefetching, a step of each in turn, from one cache."""

import copy
import itertools
from typing import Any

import mlx.core as mx
import moetui_prefetch as prefetch
from mlx_lm.models.cache import make_prompt_cache

from engines.errors import UserError
from engines.prefetch.settings import Settings
from engines.prefetch.workload.loading import Loaded
from engines.prefetch.workload.streaming import Streamer

MODES = ("demand", "prefetch")
_PROMPT_STEP = 512  # tokens
_CONTEXT = 128  # tokens, after which sampled sequences start anew, so that steps stay alike


class WrongLogits(RuntimeError):
    pass


class Comparison:
    """With a `resident` model, each step is also checked against that."""

    def __init__(
        self,
        loaded: Loaded,
        streamer: Streamer,
        tokenizer: Any | None,
        settings: Settings,
        resident: Any | None = None,
    ) -> None:
        self._model, self._resident, self._streamer = loaded.model, resident, streamer
        self._tokenizer, self._settings = tokenizer, settings
        self._text: Any = tokenizer and tokenizer.detokenizer
        self._gens = itertools.count(1)
        if tokenizer:
            prompt = mx.array([encoded(tokenizer, settings.prompt)] * settings.batch)
        else:
            vocabulary, key = loaded.config.get("vocab_size", 2), mx.random.key(settings.seed)
            prompt = mx.random.randint(0, vocabulary, (settings.batch, 1), key=key)
        self.tokens = prompt[:, -1:]
        self._start(prompt[:, :-1])

    def step(self, number: int, trace: prefetch.Trace) -> bool:
        """Returns whether the text goes on."""
        if not self._tokenizer and number and number % _CONTEXT == 0:
            self._start(self.tokens[:, :0])
        streamer, logits, text = self._streamer, dict[str, mx.array](), ""
        # Whichever mode goes second may find the disk's own cache warm, so they take turns.
        for mode in MODES[:: -1 if number % 2 else 1]:
            streamer.gen, streamer.trace = next(self._gens), trace
            streamer.reads_ahead = mode == "prefetch"
            streamer.cache.is_frozen = is_first = not logits
            with trace.step(streamer.gen, mode):
                logits[mode] = self._logits(self._model, self._past[mode])
                streamer.settle()
            if is_first:
                chosen = self._choose(logits[mode], number)
                text, goes_on = self._decode(chosen[0].item(), number)
            trace.generated(text, len(chosen))
        streamer.trace = None
        self._check(logits)
        self.tokens = chosen
        return goes_on

    def rehearse(self, steps: int) -> list[dict[int, list[int]]]:
        """The routes of the coming steps. It leaves all as it was."""
        streamer, before, routes = self._streamer, self.tokens, []
        past = copy.deepcopy(self._past["demand"])
        streamer.cache.is_frozen, streamer.reads_ahead = True, False
        for number in range(steps):
            if not self._tokenizer and number % _CONTEXT == 0:
                past = make_prompt_cache(self._model)
            self.tokens = self._choose(self._logits(self._model, past), number)
            routes.append({**streamer.routes})
        streamer.settle()
        self.tokens = before
        return routes

    def _start(self, prompt: mx.array) -> None:
        past = _after(self._model, prompt)
        self._streamer.settle()
        self._past = {"demand": past, "prefetch": copy.deepcopy(past)}
        if self._resident is not None:
            self._past["resident"] = _after(self._resident, prompt)

    def _logits(self, model: Any, past: Any) -> mx.array:
        logits = model(self.tokens, cache=past)[:, -1].astype(mx.float32)
        mx.eval(logits)
        return logits

    def _choose(self, logits: mx.array, number: int) -> mx.array:
        """The text is greedy. Other sequences are sampled, or all would need the same experts."""
        key = mx.random.key(self._settings.seed << 32 | number + 1)
        chosen = mx.random.categorical(logits, key=key)
        if self._tokenizer:
            chosen[0] = logits[0].argmax()
        return chosen[:, None]

    def _decode(self, token: int, number: int) -> tuple[str, bool]:
        if not self._tokenizer:
            return "", True
        if goes_on := token not in self._tokenizer.eos_token_ids:
            self._text.add_token(token)
        if not goes_on or number + 1 == self._settings.steps:
            self._text.finalize()
        return self._text.last_segment, goes_on

    def _check(self, logits: dict[str, mx.array]) -> None:
        if not mx.array_equal(*logits.values(), equal_nan=True):
            raise WrongLogits("the logits differ between demand and prefetch mode")
        if self._resident is not None:
            wanted = self._logits(self._resident, self._past["resident"])
            # Not bit for bit, as tokens that share an expert are multiplied together here.
            if mx.linalg.norm(logits["demand"] - wanted) > 0.02 * mx.linalg.norm(wanted):
                raise WrongLogits("the logits differ from those of the model held in memory")


def encoded(tokenizer: Any, prompt: str) -> list[int]:
    if tokenizer.has_chat_template:
        chat = [{"role": "user", "content": prompt}]
        tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)
    else:
        tokens = tokenizer.encode(prompt)
    if not tokens:
        raise UserError("the prompt comes to no tokens")
    return [*tokens]


def _after(model: Any, prompt: mx.array) -> Any:
    past = make_prompt_cache(model)
    for start in range(0, prompt.shape[1], _PROMPT_STEP):
        model(prompt[:, start : start + _PROMPT_STEP], cache=past)
        mx.eval([layer.state for layer in past])
    return past
