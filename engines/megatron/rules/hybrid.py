"""--hybrid-layer-pattern, which has a letter for each layer and a | between stages."""

from engines.megatron import balancing, parameters
from engines.megatron.config import MegatronConfig, known
from engines.megatron.rules.pipeline import (
    EMBEDDING,
    FIRST,
    LAST,
    LAYOUT,
    LOSS,
    PER_RANK,
    PER_STAGE,
)
from engines.megatron.rules.rule import PP, TP, Problem, Problems, divisor, error, without

PATTERN, OLDER = "hybrid-layer-pattern", "hybrid-override-pattern"
_LATENT = {*"+DCHW"}


def _flag(run: MegatronConfig) -> str | None:
    """Before 0.17, the older flag had other rules."""
    if run.version < (0, 17) or not run.hybrid_stages:
        return None
    return PATTERN if PATTERN in run.given else OLDER


@error
def hybrid_letters(run: MegatronConfig) -> Problems:
    if not (flag := _flag(run)):
        return
    letters = {*"".join(run.hybrid_stages or ())}
    if flag == PATTERN and OLDER in run.given:
        yield Problem([PATTERN, OLDER], f"--{PATTERN} excludes --{OLDER}", without(OLDER))
    if unknown := letters - parameters.LETTERS.keys():
        valid = " ".join(parameters.LETTERS)
        yield Problem([flag], f"--{flag} has {min(unknown)!r}, but its layers are {valid}")
    elif "*" in letters and (latent := letters & _LATENT):
        yield Problem([flag], f"--{flag} cannot mix attention (*) with latent ({min(latent)})")


@error
def hybrid_stages(run: MegatronConfig) -> Problems:
    if not (flag := _flag(run)):
        return
    others = [PER_STAGE, PER_RANK, LAYOUT, EMBEDDING, LOSS, *[FIRST, LAST] * run.has_hybrid_split]
    for other in (other for other in others if other in run.given):
        message = f"--{flag} excludes --{other}: put a | between its stages instead"
        yield Problem([flag, other], message, without(other))
    if run.has_hybrid_split and (count := len(run.hybrid_stages or ())) % run.pp:
        message = f"--{flag} has {count} stages, not divisible by PP {run.pp}"
        yield Problem([flag, PP], message, [*filter(None, [balancing.anew(run)])])


@error
def mamba_by_tp(run: MegatronConfig) -> Problems:
    if not (_flag(run) and "M" in "".join(run.hybrid_stages or ())):
        return
    heads, groups = parameters.recurrence(run, "mamba").heads, known(run.mamba_num_groups)
    if heads % groups:
        message = f"Mamba's {heads} heads are not divisible by --mamba-num-groups {groups}"
        yield Problem(["mamba-num-groups"], message, divisor("mamba-num-groups", groups, heads))
    elif groups % run.tp:
        message = f"--mamba-num-groups {groups} is not divisible by TP {run.tp}"
        yield Problem(["mamba-num-groups", TP], message, divisor(TP, run.tp, groups))
