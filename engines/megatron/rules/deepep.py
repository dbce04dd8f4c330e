"""The limits of DeepEP 1.2 and HybridEP, which abort in the first step.

They are warnings, since builds differ: other branches and vendors' ports lift several.
"""

from engines.megatron.config import MegatronConfig
from engines.megatron.rules.dispatch import BACKEND, DISPATCHER
from engines.megatron.rules.rule import EP, Problem, Problems, nearest, warning

_ALL_TO_ALL = {DISPATCHER: "alltoall", BACKEND: None, "moe-enable-deepep": None}
_NODE = 8  # DeepEP's NUM_MAX_NVL_PEERS
_SIZES = (2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 144, 160)  # that some release has kernels for
_MOST_TOPK, _MOST_LOCAL_EXPERTS = 32, 1024
_DOMAIN = "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"
_MOST_TOKENS = (65_536 - 2) // 3  # a send queue holds under 65,536 entries: 3 a token, and 1


def _peers(run: MegatronConfig, backend: str) -> int:
    """The ranks that exchange tokens, or 0 if this back end does not carry them."""
    is_used = run.moe_token_dispatcher_type == "flex" and run.moe_flex_dispatcher_backend == backend
    return run.ep * run.etp if is_used and run.has_moe_layers else 0


def _hidden(run: MegatronConfig) -> tuple[str, int]:
    size = run.moe_latent_size
    return ("moe-latent-size", size) if size else ("hidden-size", run.hidden)


@warning
def deepep_ranks(run: MegatronConfig) -> Problems:
    if (peers := _peers(run, "deepep")) < 2:
        return
    flags, each = [DISPATCHER, BACKEND, EP], run.ranks_per_node
    if peers not in _SIZES:
        sizes = [size // run.etp for size in _SIZES if size % run.etp == 0]
        message = f"DeepEP has no kernels for {peers} ranks (EP {run.ep} x ETP {run.etp})"
        yield Problem([*flags], message, _ALL_TO_ALL, nearest(EP, run.ep, sizes))
    elif each and each < run.ranks and each % min(peers, _NODE):
        yield Problem(
            flags,
            f"DeepEP takes each {min(peers, _NODE)} ranks of EP {run.ep} x ETP {run.etp} to share "
            f"a node's NVLink, but these nodes have {each}",
            _ALL_TO_ALL,
        )


@warning
def deepep_sizes(run: MegatronConfig) -> Problems:
    if (peers := _peers(run, "deepep")) < 2:
        return
    flag, width = _hidden(run)
    if width % 8:
        message = f"DeepEP sends 16 bytes at a time, so --{flag} {width} must be a multiple of 8"
        yield Problem([flag, DISPATCHER], message, _ALL_TO_ALL)
    if (chosen := run.moe_router_topk * run.etp) > _MOST_TOPK:
        message = (
            f"DeepEP takes {_MOST_TOPK} experts a token, but --moe-router-topk x ETP is {chosen}"
        )
        yield Problem(["moe-router-topk", DISPATCHER], message, _ALL_TO_ALL)
    if (local := run.experts * run.etp // peers) > _MOST_LOCAL_EXPERTS:
        message = (
            f"DeepEP takes {_MOST_LOCAL_EXPERTS} experts a rank, but EP {run.ep} leaves {local}"
        )
        yield Problem([EP, DISPATCHER], message, _ALL_TO_ALL)
    for flag in ("moe-flex-dispatcher-num-sms", "moe-deepep-num-sms"):
        if (count := getattr(run, flag.replace("-", "_")) or 0) % 2:
            yield Problem([flag], f"DeepEP needs an even --{flag}, not {count}", {flag: count + 1})


@warning
def hybridep_sizes(run: MegatronConfig) -> Problems:
    if not (peers := _peers(run, "hybridep")):
        return
    flag, width = _hidden(run)
    if width % 16:
        message = f"HybridEP needs --{flag} {width} to be a multiple of 16"
        yield Problem([flag, BACKEND], message, _ALL_TO_ALL)
    stated = (run.env or {}).get(_DOMAIN)
    if isinstance(stated, str) and stated.isdecimal() and len(stated) < 9 and int(stated):
        domain = int(stated)
        if peers % domain:
            message = f"HybridEP's {peers} ranks are not divisible by {_DOMAIN}={domain}"
            yield Problem([EP, f"env.{_DOMAIN}"], message, {f"env.{_DOMAIN}": None})
            return
    elif stated is None and run.ranks_per_node == _NODE:  # nodes of 4 are mostly of an NVL72 rack
        domain = min(peers, _NODE)
    else:
        domain = peers
    if (together := run.experts // run.ep * domain) % 4:
        message = f"HybridEP needs a multiple of 4 experts in each NVLink domain, not {together}"
        yield Problem(["num-experts", EP, BACKEND], message, _ALL_TO_ALL)
    share = run.sequence // (run.cp * (run.tp if run.uses_sequence_parallel else 1))
    if peers > domain and (tokens := run.micro_batch * share) > _MOST_TOKENS:
        fitting = [n for n in range(1, _MOST_TOKENS // share + 1) if run.micro_batch % n == 0]
        yield Problem(
            [BACKEND, "micro-batch-size", "seq-length"],
            f"between nodes HybridEP takes {_MOST_TOKENS:,} tokens a rank, but --micro-batch-size "
            f"{run.micro_batch} and --seq-length {run.sequence} give {tokens:,}",
            nearest("micro-batch-size", run.micro_batch, fitting),
            _ALL_TO_ALL,
        )
