"""Data sources, checkpoints and logging, as far as the flags alone tell."""

import re

from engines.megatron.config import MegatronConfig, known
from engines.megatron.rules.rule import Problem, Problems, error, multiple, without

PER_SPLIT = ("train-data-path", "valid-data-path", "test-data-path")


@error
def one_data_source(run: MegatronConfig) -> Problems:
    def has(flag: str) -> bool:
        return bool(run.given.get(flag))

    sources = ["mock-data"] * run.mock_data + list(filter(has, ("data-path", "data-args-path")))
    sources += [*filter(has, PER_SPLIT)][:1]
    sources += filter(has, ["per-split-data-args-path"])
    if len(sources) > 1:
        message = f"--{' and --'.join(sources)} exclude each other"
        yield Problem([*sources], message, [without("mock-data")] if run.mock_data else [])


@error
def data_split(run: MegatronConfig) -> Problems:
    if run.split is None:
        if "data-args-path" in run.given:
            yield Problem(["data-args-path", "split"], "--data-args-path needs --split")
        return
    apart = [flag for flag in (*PER_SPLIT, "per-split-data-args-path") if run.given.get(flag)]
    if apart and "split" in run.given:  # an early checkout has a default, which it then ignores
        yield Problem([apart[0], "split"], f"--{apart[0]} excludes --split", without("split"))
    is_read = not run.mock_data or run.version >= (0, 21)
    shares = re.findall(r"[.0-9]+", run.split) if is_read else []
    if len(shares) > 3 or not all(re.fullmatch(r"\d+\.?\d*|\.\d+", share) for share in shares):
        yield Problem(["split"], f"--split {run.split} is not up to three numbers, as in 969,30,1")


@error
def asynchronous_save(run: MegatronConfig) -> Problems:
    if (
        run.version >= (0, 21)
        and run.async_save
        and run.ckpt_format != "torch"
        and not run.use_persistent_ckpt_worker
    ):
        yield Problem(
            ["async-save", "use-persistent-ckpt-worker"],
            "--async-save needs --use-persistent-ckpt-worker from Megatron 0.21",
            {"use-persistent-ckpt-worker": True},
        )


@error
def memory_log_interval(run: MegatronConfig) -> Problems:
    interval = run.log_memory_interval
    if interval is not None and interval % known(run.log_interval):
        yield Problem(
            ["log-memory-interval", "log-interval"],
            f"--log-memory-interval {interval} is not divisible by "
            f"--log-interval {run.log_interval}",
            multiple("log-memory-interval", interval, run.log_interval),
        )


@error
def retained_checkpoints(run: MegatronConfig) -> Problems:
    flag = "save-retain-interval"
    interval = run.whole_number(flag)
    if interval and "save" in run.given and interval % (saving := known(run.save_interval)):
        yield Problem(
            [flag, "save-interval"],
            f"--{flag} {interval} is not divisible by --save-interval {saving}",
            multiple(flag, interval, saving),
        )


@error
def save_needs_an_interval(run: MegatronConfig) -> Problems:
    intervals = {"save-interval", "persistent-save-interval"} & run.given.keys()
    if run.version < (0, 21) and "save" in run.given and not intervals:
        yield Problem(
            ["save", "save-interval"],
            "before 0.21, --save needs --save-interval",
            {"save-interval": 1000},
        )
