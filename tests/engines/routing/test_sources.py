import json
import math
import struct
from pathlib import Path

import pytest

from engines.probe import experts
from engines.routing import ranks, sources
from engines.routing.history import Balance, Measure
from tests.support import iteration_line, moetui, moetui_json


def logged(name, steps=3, **arguments):
    dump = "".join(f"  {key} ........ {value}\n" for key, value in arguments.items())
    lines = "".join(map(iteration_line, range(1, steps + 1)))
    Path(name).write_text(f"--- arguments ---\n{dump}--- end of arguments ---\n{lines}")


def write_events(folder, rows):
    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    Path(folder).mkdir()
    with Path(folder, "events.out.tfevents.1700000000.node.1.0").open("wb") as file:
        for step, tag, value in rows:
            summary = field(1, field(1, tag.encode()) + b"\x15" + struct.pack("<f", value))
            event = bytes([0x10, step]) + field(5, summary)
            file.write(struct.pack("<QI", len(event), 0) + event + bytes(4))


def test_a_stock_log_says_what_would_give_more():
    logged("a.log", num_layers=4, num_experts=8, moe_layer_freq=2)
    unknown = {"aux_loss": None, "max_violation": None, "dead_experts": None}
    assert moetui_json("report", "a.log")["routing"] == [{"layer": n, **unknown} for n in (1, 3)]
    assert "guard.probe = true" in moetui("report", "a.log").stdout


@pytest.mark.parametrize("named", ["a.log", "tb"])
def test_tensorboards_layers_count_from_1_and_dense_ones_are_left_out(named):
    rows = []
    for step in range(1, 101):
        rows.append((step, "lm loss", 3))
        losses = [0, 1, 3 if step > 60 else 1, 1, 1]
        rows += [(step, f"moe/seq_load_balancing_loss_layer_{n}", x) for n, x in enumerate(losses)]
    write_events("tb", rows)
    logged("a.log", tensorboard_dir="tb", moe_per_layer_logging=True)
    report = moetui_json("report", named)
    assert [(row["layer"], row["aux_loss"]) for row in report["routing"]] == [
        (2, 1),
        (3, 3),
        (4, 1),
        (5, 1),
    ]
    assert [(alert["kind"], alert["layer"]) for alert in report["alerts"]] == [("routing", 3)]


def write_trace(rank, chosen, ending="\n"):
    Path("traces").mkdir(exist_ok=True)
    records = (
        {"step": step, "block": block, "layer": 0, "top_indices": chosen}
        for step in (0, 1)
        for block in ("decoder", "mtp")
    )
    lines = [*map(json.dumps, records), "", "[1]", '{"step": 1, "lay']
    Path(f"traces/router_trace_rank{rank}.jsonl").write_text(ending.join(lines), newline="")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_traces_add_up_over_ranks_and_number_layers_by_stage(ending):
    for rank, chosen in enumerate([[[0, 1]], [[0, 2]], [[0, 1]], [[2, 3]]]):
        write_trace(rank, chosen, ending)
    layout = {"num_layers": 2, "num_experts": 4, "pipeline_model_parallel_size": 2, "world_size": 4}
    logged("a.log", moe_routing_trace_path="traces", **layout)
    assert moetui_json("report", "a.log")["routing"] == [
        {"layer": 1, "aux_loss": None, "max_violation": 1, "dead_experts": 1},
        {"layer": 2, "aux_loss": None, "max_violation": 0, "dead_experts": 0},
    ]


def probe(rank, steps, tokens):
    writer = experts._Writer("experts", rank)
    for step in steps:
        writer.put(step, {1: tokens})
    writer.close()


def test_a_step_counts_once_every_rank_has_written_it():
    probe(0, [10, 20], [3, 0])
    probe(1, [10], [0, 1])
    source, balance = sources.Probe(Path("experts")), Balance()
    source.read(balance, math.inf)
    assert (balance.step, balance.tokens) == (10, {1: [3, 1]})
    for rank in (0, 1):  # a restart, from the beginning
        probe(rank, [10], [1, 1])
    source.read(balance, math.inf)
    assert balance.max_violation.layers == {1: [(10, 0)]}


def test_a_long_runs_files_stay_small_and_keep_its_whole_span(monkeypatch):
    monkeypatch.setattr(experts, "_AT_EXIT_S", 60)
    probe(0, range(1, 1501), [3, 1])
    balance = Balance()
    sources.Probe(Path("experts")).read(balance, math.inf)
    steps = [step for step, _ in balance.max_violation.layers[1]]
    assert len(steps) <= 160
    assert steps[-48:] == [*range(1453, 1501)]
    assert max(b - a for a, b in zip([0, *steps], steps, strict=False)) <= 32


def test_a_history_of_any_length_is_bounded():
    measure = Measure()
    for step in range(20_000):
        measure.add(step, 1, step)
    readings = measure.layers[1]
    assert len(readings) <= 1024
    assert (readings[0].step, readings[-256].step) == (0, 20_000 - 256)


def test_ranks_wait_in_each_layer_though_their_sums_are_even():
    load = ranks.of({1: [2, 1, 1, 0], 2: [0, 1, 1, 2]}, 2)
    assert (load.shares, load.overload, load.cost(0.5)) == ([1, 1], 1.5, 0.2)
