"""Whether the layers divide among pipeline ranks and virtual stages."""

from collections.abc import Iterator

from engines.megatron import stages
from engines.megatron.config import MegatronConfig, known
from engines.megatron.rules.rule import (
    PP,
    Change,
    Problem,
    Problems,
    divisor,
    error,
    nearest,
    without,
)

FIRST, LAST = "decoder-first-pipeline-num-layers", "decoder-last-pipeline-num-layers"
PER_RANK = "num-virtual-stages-per-pipeline-rank"
PER_STAGE = "num-layers-per-virtual-pipeline-stage"
LAYOUT = "pipeline-model-parallel-layout"
EMBEDDING, LOSS = "account-for-embedding-in-pipeline-split", "account-for-loss-in-pipeline-split"


def _given(run: MegatronConfig, *flags: str) -> list[str]:
    return [flag for flag in flags if flag in run.given]


def _listed(flags: list[str]) -> str:
    return " and ".join(f"--{flag}" for flag in flags)


def _slots(run: MegatronConfig) -> str:
    counted = [f" + 1 for --{flag}" for flag in _given(run, EMBEDDING, LOSS)]
    return f"--num-layers {run.layers}" + "".join(counted) + f" = {run.slots}" * bool(counted)


def _slot_flags(run: MegatronConfig) -> list[str]:
    return ["num-layers", *_given(run, EMBEDDING, LOSS), PP]


def _is_plain(run: MegatronConfig) -> bool:
    return not (run.is_uneven or LAYOUT in run.given or run.has_hybrid_split)


@error
def one_way_to_interleave(run: MegatronConfig) -> Problems:
    if len(ways := _given(run, PER_STAGE, PER_RANK, LAYOUT)) > 1:
        yield Problem(
            [*ways], f"{_listed(ways)} exclude each other", without(*ways[:-1]), without(*ways[1:])
        )


@error
def one_way_to_split(run: MegatronConfig) -> Problems:
    ends, counted = _given(run, FIRST, LAST), _given(run, EMBEDDING, LOSS)
    if LAYOUT in run.given and (others := ends + counted):
        yield Problem([LAYOUT, *others], f"--{LAYOUT} excludes {_listed(others)}", without(*others))
    elif ends and counted:
        message = f"{_listed(ends)} cannot be combined with {_listed(counted)}"
        yield Problem([*ends, *counted], message, without(*counted), without(*ends))


@error
def uneven_interleaving(run: MegatronConfig) -> Problems:
    if run.is_uneven and PER_STAGE in run.given:
        yield Problem(
            [*_given(run, FIRST, LAST), PER_RANK, PER_STAGE],
            f"{_listed(_given(run, FIRST, LAST))} interleave by --{PER_RANK}, not by --{PER_STAGE}",
            {PER_STAGE: None, PER_RANK: 2},
            without(PER_STAGE),
        )


@error
def layers_by_pp(run: MegatronConfig) -> Problems:
    is_checked = run.version >= (0, 10) or PER_STAGE in run.given
    if is_checked and _is_plain(run) and run.slots % run.pp:
        yield Problem(
            _slot_flags(run),
            f"{_slots(run)} is not divisible by PP {run.pp}",
            _other_accounting(run),
            _lighter_ends(run),
            divisor(PP, run.pp, run.slots),
        )


def _other_accounting(run: MegatronConfig) -> Iterator[Change]:
    for embedding, loss in ((False, False), (True, True), (False, True)):
        if (run.layers + embedding + loss) % run.pp == 0:
            yield {EMBEDDING: embedding or None, LOSS: loss or None}


def _lighter_ends(run: MegatronConfig) -> Iterator[Change]:
    """The ends also hold the embedding and the loss, so they take the smaller shares."""
    middle = -(-run.layers // run.pp)
    ends = run.layers - middle * (run.pp - 2)
    if ends >= 2 and run.vpp == 1:
        yield {FIRST: ends - ends // 2, LAST: ends // 2, EMBEDDING: None, LOSS: None}


@error
def layers_by_virtual_stage(run: MegatronConfig) -> Problems:
    if not _is_plain(run) or run.slots % run.pp:
        return
    each = run.slots // run.pp
    sizes = {
        PER_STAGE: run.num_layers_per_virtual_pipeline_stage,
        PER_RANK: run.num_virtual_stages_per_pipeline_rank,
    }
    for flag, size in sizes.items():
        if size is not None and each % known(size):
            yield Problem(
                [*_slot_flags(run), flag],
                f"each rank has {each} layers ({_slots(run)}, PP {run.pp}), "
                f"not divisible by --{flag} {size}",
                divisor(flag, size, each),
            )


@error
def uneven_middle(run: MegatronConfig) -> Problems:
    if not run.is_uneven or LAYOUT in run.given:
        return
    (layers, ranks), ends = stages.middle(run), _given(run, FIRST, LAST)
    if bool(layers) != bool(ranks) and run.version >= (0, 16):
        cause = f"{layers} layers for {ranks} other ranks"
    elif not ranks and (0, 11) <= run.version < (0, 13):
        cause = f"no other rank, and {run.megatron.name} divides by their number"
    elif ranks and layers % ranks:
        cause = f"{layers} layers, which {ranks} other ranks cannot share evenly"
    elif ranks and layers // ranks % run.vpp:
        cause = (
            f"{layers // ranks} layers on each other rank, not divisible by --{PER_RANK} {run.vpp}"
        )
    else:
        return
    sizes = " and ".join(f"--{flag} {run.given[flag][0]}" for flag in ends)
    yield Problem(
        [PP, "num-layers", *ends, *_given(run, PER_RANK)],
        f"on PP {run.pp}, --num-layers {run.layers} less {sizes} leaves {cause}",
        *(other_end_sizes(run, flag) for flag in reversed(ends)),
        without(*ends),
    )


def other_end_sizes(run: MegatronConfig, flag: str) -> Iterator[Change]:
    """Sizes of one end that leave the other ranks whole, equal and not empty."""
    size, (layers, ranks) = getattr(run, flag.replace("-", "_")), stages.middle(run)
    room, unit = layers + size, max(ranks, 1) * run.vpp
    fitting = range(room - unit, 0, -unit) if ranks else [room]
    yield from nearest(flag, size, [n for n in fitting if n > 0 and n % run.vpp == 0])


@error
def uneven_ends_by_virtual_stage(run: MegatronConfig) -> Problems:
    for flag in _given(run, FIRST, LAST) if LAYOUT not in run.given else []:
        if (size := getattr(run, flag.replace("-", "_"))) % run.vpp:
            yield Problem(
                [flag, PER_RANK],
                f"--{flag} {size} is not divisible by --{PER_RANK} {run.vpp}",
                other_end_sizes(run, flag),
                divisor(PER_RANK, run.vpp, size),
            )


@error
def uneven_interleaving_needs_a_middle(run: MegatronConfig) -> Problems:
    if run.pp == 2 and len(_given(run, FIRST, LAST)) == 2 and run.vpp > 1:
        yield Problem(
            [PP, PER_RANK, FIRST, LAST],
            f"with PP 2 and --{PER_RANK} {run.vpp}, --{FIRST} and --{LAST} together make "
            "Megatron divide by zero; one of them gives the same split",
            without(LAST),
        )


@error
def interleaving_needs_ranks(run: MegatronConfig) -> Problems:
    if run.is_interleaved and run.pp == 1:
        ways = _given(run, PER_STAGE, PER_RANK, LAYOUT)
        yield Problem(
            [*ways, PP],
            f"{_listed(ways)} gives {run.vpp} virtual stages, which need PP above 1",
            without(*ways),
        )
    elif run.is_interleaved and run.pp == 2 and run.no_overlap_p2p_communication:
        yield Problem(
            ["no-overlap-p2p-communication", PP],
            f"--no-overlap-p2p-communication with {run.vpp} virtual stages needs PP above 2",
            without("no-overlap-p2p-communication"),
        )


@error
def warmup_flush_overlap(run: MegatronConfig) -> Problems:
    flag = "overlap-p2p-communication-warmup-flush"
    if flag in run.given and (run.no_overlap_p2p_communication or not run.is_interleaved):
        cause = (
            "needs virtual stages"
            if not run.is_interleaved
            else "excludes --no-overlap-p2p-communication"
        )
        yield Problem(
            [flag, *_given(run, "no-overlap-p2p-communication")], f"--{flag} {cause}", without(flag)
        )


@error
def deferred_embedding_gradient(run: MegatronConfig) -> Problems:
    flag = "defer-embedding-wgrad-compute"
    if flag not in run.given:
        return
    if run.pp == 1:
        yield Problem([flag, PP], f"--{flag} needs PP above 1", without(flag))
    if run.no_gradient_accumulation_fusion:
        yield Problem(
            [flag, "no-gradient-accumulation-fusion"],
            f"--{flag} excludes --no-gradient-accumulation-fusion",
            without(flag),
        )
    if (limit := run.wgrad_deferral_limit) < 0:
        yield Problem(
            ["wgrad-deferral-limit"],
            f"--wgrad-deferral-limit is {limit}, below 0",
            without("wgrad-deferral-limit"),
        )


@error
def counted_ends_in_their_first_release(run: MegatronConfig) -> Problems:
    if run.version != (0, 11) or not (counted := _given(run, EMBEDDING, LOSS)):
        return
    middle = run.pp - len(counted)
    if not run.is_interleaved and (not middle or run.layers % middle):
        message = (
            f"with {_listed(counted)}, Megatron 0.11 divides the layers by PP less {len(counted)}"
        )
        yield Problem([*counted, PP], message, without(*counted))
    has_losses = run.moe_router_load_balancing_type != ("none",) or run.moe_z_loss_coeff is not None
    if run.experts and has_losses:
        message = f"Megatron 0.11 cannot combine the router's losses with {_listed(counted)}"
        yield Problem(counted, message, without(*counted))
