"""torchrun's options for a job on this machine."""

from collections.abc import Mapping

from engines.jobs.words import Expand, Options, Word

_OWN_RENDEZVOUS = {"standalone", "rdzv-endpoint", "rdzv-backend"}
_LOOPBACK = "127.0.0.1"
# Keep torch's store and gloo off the network. The built-in trainer does the rest.
LOOPBACK_ENV = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo"}


def names_a_meeting_point(given: Options, env: Mapping[str, Word]) -> bool:
    return bool({"master-addr", "master-port", *_OWN_RENDEZVOUS} & given.keys()) or (
        "MASTER_PORT" in env
    )


def options(
    *, nodes: int, procs_per_node: int, given: Options, env: Mapping[str, Word], loopback: bool
) -> Options:
    """The user's options, completed. Unless they name a port, the system picks a free one."""
    chosen: dict[str, tuple[Word, ...]] = {
        "nnodes": (str(nodes),),
        "nproc-per-node": (str(procs_per_node),),
    }
    if _OWN_RENDEZVOUS & given.keys():
        pass
    elif nodes > 1 or "master-port" in given or "MASTER_PORT" in env:
        # torchrun does not read these variables, though people expect it to.
        for variable, option in (("MASTER_ADDR", "master-addr"), ("MASTER_PORT", "master-port")):
            if variable in env:
                chosen[option] = (Expand(f"${variable}"),)
    elif loopback:
        chosen |= {"rdzv-backend": ("c10d",), "rdzv-conf": ("store_type=file",)}
        chosen["local-addr"] = (_LOOPBACK,)
    else:
        chosen |= {"standalone": (), "local-addr": given.get("master-addr", (_LOOPBACK,))}
    return chosen | dict(given)
