"""torchrun's options, completed so that its ranks find each other."""

import sys
from collections.abc import Mapping

from engines.jobs.words import Expand, Options, Word

_OWN_RENDEZVOUS = {"standalone", "rdzv-endpoint", "rdzv-backend"}
_LOOPBACK = "127.0.0.1"
# Keep torch's store, gloo and NCCL off the network. The built-in trainer does the rest.
LOOPBACK_ENV = {
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def names_a_meeting_point(given: Options, env: Mapping[str, Word]) -> bool:
    return bool({"master-addr", "master-port", *_OWN_RENDEZVOUS} & given.keys()) or (
        "MASTER_PORT" in env
    )


def options(
    *,
    nodes: int,
    procs_per_node: int,
    given: Options,
    env: Mapping[str, Word],
    loopback: bool,
    in_slurm: bool = False,
) -> Options:
    """The user's options, completed. Unless they name a port, the system picks a free one."""
    chosen: dict[str, tuple[Word, ...]] = {
        "nnodes": (str(nodes),),
        "nproc-per-node": (str(procs_per_node),),
    }
    if in_slurm and "standalone" not in given and (nodes > 1 or "rdzv-backend" in given):
        chosen |= _in_slurm(given)
    elif _OWN_RENDEZVOUS & given.keys():
        pass
    elif nodes > 1 or "master-port" in given or "MASTER_PORT" in env:
        # torchrun does not read these variables, though people expect it to.
        for variable, option in (("MASTER_ADDR", "master-addr"), ("MASTER_PORT", "master-port")):
            if variable in env:
                chosen[option] = (Expand(f"${{{variable}}}"),)
    elif loopback:
        chosen |= {"rdzv-backend": ("c10d",), "rdzv-conf": ("store_type=file",)}
        chosen["local-addr"] = (_LOOPBACK,)
    else:
        chosen |= {"standalone": (), "local-addr": given.get("master-addr", (_LOOPBACK,))}
    return chosen | dict(given)


def _in_slurm(given: Options) -> Options:
    """The ranks meet on the first node. Unlike c10d, the static way keeps Slurm's order."""
    address, port = Expand("${MASTER_ADDR}"), Expand("${MASTER_PORT}")
    is_static = ":" not in "".join(map(str, given.get("nnodes", ())))  # or it is elastic
    if given.get("rdzv-backend", ("static" if is_static else "c10d",)) != ("static",):
        return {
            "rdzv-backend": ("c10d",),
            "rdzv-endpoint": (Expand(f"{address.template}:{port.template}"),),
            "rdzv-conf": ("read_timeout=900",),  # the first node may be pulling an image
            "rdzv-id": (Expand("${SLURM_JOB_ID}"),),
        }
    rank = {"node-rank": (Expand("${SLURM_NODEID}"),)}
    if "rdzv-endpoint" in given:
        return rank
    return {"master-addr": (address,), "master-port": (port,), **rank}
