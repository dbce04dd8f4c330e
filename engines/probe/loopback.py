"""Keeps torch's store off the network: it listens on every interface, whatever its address says."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AFTER_THE_STORE = "torch.distributed.rendezvous"  # the first module to be imported once it exists
_PARAMETERS = ("host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers")


class _Finder:
    def find_spec(self, name: str, *_: object) -> None:
        store = getattr(sys.modules.get("torch.distributed"), "TCPStore", None)
        if name == _AFTER_THE_STORE and store and "master_listen_fd" in store.__init__.__doc__:
            _bind_to_loopback(store)


def start() -> None:
    sys.meta_path.insert(0, _Finder())


def _bind_to_loopback(store: Any) -> None:
    import socket

    original = store.__init__

    def bound(self: object, *values: Any, **named: Any) -> None:
        given = {**dict(zip(_PARAMETERS, values)), **named}  # noqa: B905
        is_local = given.get("host_name") in ("localhost", "127.0.0.1")
        is_plain = len(values) <= len(_PARAMETERS) and given.get("master_listen_fd") is None
        if given.get("is_master") and is_local and is_plain:
            try:
                listener = socket.create_server(("127.0.0.1", given["port"]), backlog=1024)
            except OSError:  # torch shares a store that this process has there, or else says why
                pass
            else:
                given.update(port=listener.getsockname()[1], master_listen_fd=listener.detach())
                values, named = (), given
        original(self, *values, **named)

    bound.__doc__ = ""  # so that it is not wrapped again
    store.__init__ = bound
