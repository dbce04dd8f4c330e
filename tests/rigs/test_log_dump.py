"""An imported dump of arguments against the dump that Megatron 0.21 makes of the import."""

import json
import subprocess
from pathlib import Path

import pytest

from engines.megatron import argument_dump, destinations
from profiles.kinds.train import log_dump
from tests import launches

pytestmark = pytest.mark.rig
DUMP = [
    Path(__file__).parents[2] / ".rigs/megatron/python",
    Path(__file__).with_name("megatron") / "dump_arguments.py",
]
ODD_VALUES = [
    "--window-size 128,0 --attention-backend flash --norm-epsilon 1e-6 --exit-signal SIGINT",
    "-mock-data --data-path 0.3 /data/a 0.7 '/data/b c' --split 98,2,0 --wandb-exp-name 007",
    "--cuda-graph-impl transformer_engine --cuda-graph-modules attn --te-rng-tracker",
    "--use-distributed-optimizer --use-precision-aware-optimizer --exp-avg-dtype bf16",
    "--weight-decay-incr-style linear --start-weight-decay 0.01 --end-weight-decay 0.1",
    "--no-rope-fusion --no-check-for-nan-in-loss-and-grad --grad-reduce-in-bf16 --no-load-optim",
    "--profile --profile-ranks 0 3 --save /ckpt --save-interval 50 --rotary-base 1000000",
]


def dumps_of(cases):
    lines = "".join(json.dumps(case) + "\n" for case in cases)
    done = subprocess.run(DUMP, input=lines, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return list(map(json.loads, done.stdout.splitlines()))


def as_log(dump):
    Path("run.log").write_text(dump)
    return Path("run.log")


def settings(dump):
    (found,) = argument_dump.find(as_log(dump))
    values = found.values
    if values["num_experts"] == "None":  # then these have no effect
        del values["moe_grouped_gemm"], values["moe_token_dispatcher_type"]
    return {name: value for name, value in values.items() if not name.startswith("_")}


def test_the_table_is_megatrons_parser():
    table = subprocess.check_output([*DUMP, "--table"], stderr=subprocess.DEVNULL)
    assert table == destinations.TABLE.read_bytes()


def test_megatron_makes_the_same_of_an_import_as_of_the_launch():
    cases = [*launches.generate(300, 7), *launches.generate(60, 8, ODD_VALUES)]
    cases = [case for case in cases if launches.outcome(case)["ok"]]
    printed = [(case, dump) for case, dump in zip(cases, dumps_of(cases), strict=True) if dump]
    assert len(printed) > 150

    imports = [log_dump.read(as_log(dump)) for _, dump in printed]
    again = [{"world_size": i.launches[0].world_size, "args": i.launches[0].args} for i in imports]
    differences = {}
    for (case, dump), imported, second in zip(printed, again, dumps_of(again), strict=True):
        assert second, imported
        assert launches.outcome(imported) == launches.outcome(case)
        differences |= dict(settings(dump).items() - settings(second).items())
    assert differences == {}
    assert {note.partition(": ")[2] for found in imports for note in found.left_out[1:]} == set()
