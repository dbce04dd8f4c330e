"""--pipeline-model-parallel-layout, which spells out each stage."""

from collections.abc import Iterator

from engines.megatron import balancing, layer_patterns
from engines.megatron.config import MegatronConfig
from engines.megatron.rules.pipeline import LAYOUT
from engines.megatron.rules.rule import PP, Change, Problem, Problems, divisor, error


def _anew(run: MegatronConfig) -> Iterator[Change]:
    if change := balancing.anew(run):
        yield change


@error
def layout_syntax(run: MegatronConfig) -> Problems:
    if run.pipeline_model_parallel_layout is not None:
        try:
            layer_patterns.pipeline_stages(run.pipeline_model_parallel_layout)
        except ValueError as cause:
            yield Problem([LAYOUT], str(cause))


@error
def layout_stages_by_pp(run: MegatronConfig) -> Problems:
    if run.layout_stages and (count := len(run.layout_stages)) % run.pp:
        yield Problem(
            [LAYOUT, PP],
            f"--{LAYOUT} has {count} stages, not divisible by PP {run.pp}",
            _anew(run),
            divisor(PP, run.pp, count),
        )


@error
def layout_ends(run: MegatronConfig) -> Problems:
    if run.layout_stages:
        whole = "".join(run.layout_stages)
        for letter, name, end, found in (
            ("E", "embedding", "start", whole[:1]),
            ("L", "loss", "end", whole[-1:]),
        ):
            if found != letter:
                yield Problem([LAYOUT], f"--{LAYOUT} must {end} with {letter}, the {name}")
            elif (count := whole.count(letter)) > 1:
                yield Problem(
                    [LAYOUT], f"--{LAYOUT} has {letter}, the {name}, {count} times rather than once"
                )


@error
def layout_layer_count(run: MegatronConfig) -> Problems:
    if run.layout_stages and (count := "".join(run.layout_stages).count("t")) != run.layers:
        yield Problem(
            [LAYOUT, "num-layers"],
            f"--{LAYOUT} has {count} layers (t), but --num-layers is {run.layers}",
            _anew(run),
        )


@error
def layout_mtp(run: MegatronConfig) -> Problems:
    if not (stages := run.layout_stages):
        return
    whole, wanted = "".join(stages), run.mtp_num_layers or 0
    holders = [index for index, stage in enumerate(stages) if "m" in stage]
    if run.version < (0, 14):
        if holders:
            yield Problem([LAYOUT], f"before 0.14, --{LAYOUT} cannot hold MTP layers (m)")
        return
    if run.version == (0, 15) and holders and holders != [len(stages) - 1]:
        yield Problem([LAYOUT], f"in Megatron 0.15, --{LAYOUT} needs its MTP layers (m) last")
        return
    if (count := whole.count("m")) != wanted:
        yield Problem(
            [LAYOUT, "mtp-num-layers"],
            f"--{LAYOUT} has {count} MTP layers (m), but --mtp-num-layers is {wanted}",
            _anew(run),
            {"mtp-num-layers": count or None},
        )
    if "t" in whole.partition("m")[2]:
        yield Problem([LAYOUT], f"--{LAYOUT} has a layer (t) after an MTP layer (m)")
    elif len(holders) > 1:
        yield Problem(
            [LAYOUT], f"--{LAYOUT} spreads MTP layers (m) over {len(holders)} stages, not one"
        )
    elif holders and holders[0] < len(stages) - run.pp:
        yield Problem(
            [LAYOUT],
            f"--{LAYOUT} has MTP layers (m) in stage {holders[0] + 1} of {len(stages)}; "
            f"they belong in a rank's last virtual stage, one of the last {run.pp}",
            _anew(run),
        )
