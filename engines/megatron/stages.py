"""Which layers sit on which pipeline rank and virtual stage."""

from typing import NamedTuple

from engines.megatron.config import MegatronConfig, exactly, known
from engines.megatron.layer_patterns import MAX_LAYERS


class Stage(NamedTuple):
    """One model chunk."""

    first_layer: int  # counted from 0
    layers: int  # Megatron lets this be negative
    embedding: bool
    loss: bool
    mtp_layers: int


def split(run: MegatronConfig) -> list[list[Stage]]:
    """For each pipeline rank, its virtual stages. Raises Undecided if Megatron has no split."""
    counts, spelled = layer_counts(run), run.layout_stages
    stages, done, last = [], 0, len(counts) - 1
    for index, count in enumerate(counts):
        if spelled:
            text = spelled[index]
            stages.append(Stage(done, count, "E" in text, "L" in text, text.count("m")))
        else:
            mtp_layers = (run.mtp_num_layers or 0) if index == last else 0
            stages.append(Stage(done, count, index == 0, index == last, mtp_layers))
        done += max(count, 0)
    return [stages[rank :: run.pp] for rank in range(run.pp)]


def layer_counts(run: MegatronConfig) -> list[int]:
    """Of each stage, in the order that a microbatch passes through them."""
    vpp = run.vpp
    if run.hybrid_stages and run.has_hybrid_split:
        return [*map(len, run.hybrid_stages)]
    if run.layout_stages:
        return [stage.count("t") for stage in run.layout_stages]
    counts = [exactly(layers, vpp) for layers in layers_per_rank(run)]
    known(vpp * run.pp, 2 * MAX_LAYERS)
    counts *= vpp
    counts[0] -= run.account_for_embedding_in_pipeline_split
    counts[-1] -= run.account_for_loss_in_pipeline_split
    return counts


def layers_per_rank(run: MegatronConfig) -> list[int]:
    """Before virtual stages; the embedding and loss are included where they count."""
    if not run.is_uneven and run.version < (0, 10):  # which drops those that are left over
        return [run.slots // run.pp] * run.pp
    if not run.is_uneven:
        return [exactly(run.slots, run.pp)] * run.pp
    first, last = run.decoder_first_pipeline_num_layers, run.decoder_last_pipeline_num_layers
    layers, ranks = middle(run)
    counts = [exactly(layers, ranks) if ranks > 0 else 0] * run.pp
    if first is not None:
        counts[0] = first
    if last is not None:
        counts[-1] = last
    return counts


def middle(run: MegatronConfig) -> tuple[int, int]:
    """The layers and ranks that an uneven split leaves over."""
    ends = (run.decoder_first_pipeline_num_layers, run.decoder_last_pipeline_num_layers)
    fixed = [layers for layers in ends if layers is not None]
    return run.layers - sum(fixed), run.pp - len(fixed)
