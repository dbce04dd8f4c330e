"""A load test: one server, and a step of `vllm bench serve` for each number of users."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from engines.jobs import sweep
from engines.jobs.plan import JobPlan, Step
from engines.jobs.sweep import Resume, Sweep, SweepStep
from engines.jobs.words import Options, Word, option_words
from engines.vllm import commands
from engines.vllm.models import Model

_EVERY_ADDRESS = ("0.0.0.0", "::", "")
# The lines of the client's result, which a resumed test prints again.
_RESULT = "Serving Benchmark Result|^[A-Za-z0-9 ]+( \\((ms|s|tok/s|req/s)\\))?: +[0-9.]+ *$"


@dataclass(frozen=True)
class LoadTest:
    program: Step
    server: Step
    rounds: int
    startup_s: int
    flags: Step  # of the client


@cache
def library() -> str:
    return sweep.marked("load", Path(__file__).with_suffix(".sh").read_text("utf-8"))


def planned(
    base: JobPlan, test: LoadTest, model: Model, paired: bool, folder: Word, resume: Resume
) -> JobPlan:
    given = commands.split_flags(test.server)[0]
    host, port = ((*given[name], "")[0] for name in ("host", "port"))
    host = "127.0.0.1" if host in _EVERY_ADDRESS else host
    steps = [
        SweepStep(
            f"{model.name} tp={model.tp} users={users} prompt={prompt} completion={completion}",
            f"{model.stem}.log",
            ("load_point", "model_1", *map(str, (users, users * test.rounds, prompt, completion))),
        )
        for users, prompt, completion in model.points(paired=paired)
    ]
    functions = [("server", test.server), ("model_1", _client(test, model, given, host))]
    first: list[Step] = [("probe_vllm", *test.program), ("note_models", model.path)]
    shell = f"{commands.library()}\n\n{library()}"
    plan = sweep.planned(base, Sweep(folder, steps, _RESULT, resume, functions, shell, first))
    serving = ("with_server", host, port, str(test.startup_s), *plan.steps[-1])
    # For the client, which otherwise gets VLLM_API_KEY.
    key = (*given.get("api-key", ()), None)[0]
    env = {**plan.env, "SERVER_API_KEY": key} if key else plan.env
    return replace(plan, env=env, steps=(*first, serving))


def _client(test: LoadTest, model: Model, server: Options, host: Word) -> Step:
    own = commands.split_flags(test.flags)[0]
    flags: dict[str, tuple[Word, ...]] = {
        "model": (model.path,),
        "served-model-name": server["served-model-name"][:1],
        "host": (host,),
        "percentile-metrics": ("ttft,tpot,itl,e2el",),
        "metric-percentiles": ("50,90,99",),
    }
    flags |= {name: server[name] for name in ("tokenizer", "trust-remote-code") if name in server}
    if not own.keys() & {"dataset-name", "dataset-path"}:
        flags |= {"dataset-name": ("random",), "ignore-eos": ()}
    usual = {name: words for name, words in flags.items() if name not in own}
    return (*test.program, "bench", "serve", *option_words(usual), *test.flags)
