"""A script's calls of `vllm bench serve`, as the load test of the server before them."""

from dataclasses import replace

from engines.errors import UserError
from engines.jobs.words import option_words
from engines.serving.traffic import ROUNDS
from engines.shell.commands import vllm
from engines.shell.launches import Launch
from engines.shell.unknowns import is_known
from engines.vllm import commands, models
from engines.vllm.models import Model, Point
from profiles.document.values import Number, Values, as_text
from profiles.importing.resolving import ValueResolver

# The test sets these itself.
_OWN = set(
    "model served-model-name host port base-url seed save-result result-dir result-filename"
    " max-concurrency num-prompts random-input-len random-output-len input-len output-len".split()
)
_USUAL = {"dataset-name": ("random",), "ignore-eos": (), "metric-percentiles": ("50,90,99",)}
_USUAL |= {"percentile-metrics": ("ttft,tpot,itl,e2el",)}


def of(model: Model, clients: list[Launch], resolver: ValueResolver) -> tuple[Model, Values]:
    calls = [_flags(client) for client in clients]
    sized = [_sizes(*each, resolver) for each in zip(clients, calls, strict=True)]
    points = {point for point, _ in sized}
    batches, prompts, completions = (tuple(sorted({*each})) for each in zip(*points, strict=True))
    if len(batches) * len(prompts) * len(completions) > len(points):
        resolver.note("which loads go with which lengths: the test runs each with each")
    rounds = {max(1, round(requests / point.batch)) for point, requests in sized}
    if len(rounds) > 1:
        resolver.note(f"each run's --num-prompts: every user sends {min(rounds)} requests")
    shared = {}
    for name, words in {n: w for call in calls for n, w in call.items()}.items():
        if name in _OWN or _USUAL.get(name) == words:
            continue
        if all(call.get(name) == words for call in calls):
            shared[name] = tuple(map(resolver.wanted, words))
        else:
            resolver.note(f"--{name} of vllm bench serve, which differs from run to run")
    values: Values = {("mode",): "load"}
    values |= {("load", "rounds"): Number(str(min(rounds)))} if min(rounds) != ROUNDS else {}
    values |= {("load", "flags"): [*option_words(shared)]} if shared else {}
    return replace(model, batches=batches, prompts=prompts, completions=completions), values


def _flags(client: Launch) -> dict[str, tuple[str, ...]]:
    named = commands.split_flags(vllm.arguments_of(client.command))[0]
    return {name: tuple(map(as_text, words)) for name, words in named.items()}


def _sizes(
    client: Launch, flags: dict[str, tuple[str, ...]], resolver: ValueResolver
) -> tuple[Point, int]:
    """With the number of requests. The defaults are vLLM's."""

    def count(otherwise: int, *names: str) -> int:
        for name in (name for name in names if name in flags):
            if not is_known(text := " ".join(flags[name])):
                resolver.demanded(text, f"--{name}")
                continue
            try:
                return models.read_count(text)
            except ValueError as error:
                raise UserError(f"{client.where}: --{name} {error}") from None
        return otherwise

    requests = count(1000, "num-prompts")
    prompt = count(1024, "input-len", "random-input-len")
    completion = count(128, "output-len", "random-output-len")
    return Point(min(requests, count(requests, "max-concurrency")), prompt, completion), requests
