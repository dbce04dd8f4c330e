"""How the ranks of our own workers find each other."""

import os
import socket
from datetime import timedelta

import torch


def join_ranks(backend: str, timeout: timedelta) -> None:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        torch.distributed.init_process_group(backend, timeout=timeout)
        return
    # Left to itself the store would listen on every interface, whatever the address says.
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    listener = socket.create_server((host, port)).detach() if rank == 0 else None
    store = torch.distributed.TCPStore(
        host, port, world_size, is_master=rank == 0, timeout=timeout, master_listen_fd=listener
    )
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=timeout
    )
