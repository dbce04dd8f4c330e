"""The connections between ranks: broadcasts, a lifeline that notices a death, and a way out."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

_LIFELINE_TAG, _UNANSWERED_TAG = 0x445453, 0x445454
FOREVER = timedelta(days=365)
_side_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Peers:
    def __init__(self) -> None:
        self.rank: int = dist.get_rank()
        self.world_size: int = dist.get_world_size()
        self.watched = (self.rank - 1) % self.world_size
        backends, world = dist.get_backend_config(), dist.group.WORLD
        self.has_nccl = "cuda:nccl" in backends
        if "cpu:gloo" not in backends and world not in _side_groups:
            _side_groups[world] = dist.new_group(backend="gloo")
        self._gloo = _side_groups.get(world, world)
        self._farewell: list[Any] | None = None

    def gather_bytes(self, own: bytes) -> list[bytes]:
        """Every rank gives as many."""
        gathered = bytearray(len(own) * self.world_size)
        parts = torch.frombuffer(gathered, dtype=torch.uint8).chunk(self.world_size)
        sent = torch.frombuffer(bytearray(own), dtype=torch.uint8)
        dist.all_gather(list(parts), sent, group=self._gloo)
        return [bytes(gathered[at : at + len(own)]) for at in range(0, len(gathered), len(own))]

    def gather(self, own: object) -> list[Any]:
        gathered = [None] * self.world_size
        dist.all_gather_object(gathered, own, group=self._gloo)
        return gathered

    def broadcast(self, flat: Any, source: int) -> None:
        if not flat.is_cuda:
            dist.broadcast(flat, source, group=self._gloo)
            return
        work = dist.broadcast(flat, source, async_op=True)
        # Waiting any sooner would hold up the stream, and so the task that is running on it.
        while not work.is_completed():
            time.sleep(0.0002)
        work.wait()

    @contextmanager
    def lifeline(
        self, on_death: Callable[[int], None], *, patience_s: Callable[[], float]
    ) -> Iterator[None]:
        """Each rank awaits a farewell from the one before it. A death closes that connection."""

        def listen() -> None:
            try:
                self._receive(self.watched, _LIFELINE_TAG).wait(FOREVER)
            except RuntimeError:
                on_death(self.watched)

        listener = threading.Thread(target=listen, name="dts-lifeline", daemon=True)
        listener.start()
        try:
            yield
        finally:
            self.say_farewell()
            linger_s = patience_s()
            with suppress(RuntimeError):
                for work in self._farewell or ():
                    work.wait(timedelta(seconds=linger_s))
            listener.join(linger_s)
            if listener.is_alive():
                self.sever()
                listener.join(linger_s)

    def say_farewell(self) -> None:
        """From now on this rank's death is no longer news."""
        if self._farewell is None:
            self._farewell, watcher = [], (self.rank + 1) % self.world_size
            with suppress(RuntimeError):
                word = torch.zeros(1, device="cpu")
                self._farewell = [dist.isend(word, watcher, self._gloo, _LIFELINE_TAG)]

    def sever(self) -> list[int]:
        """Make every pending collective fail, here and on the peers. Returns those already gone."""
        gone, pending = [], []
        for peer in set(range(self.world_size)) - {self.rank}:
            try:
                pending.append(self._receive(peer, _UNANSWERED_TAG))
            except RuntimeError:
                gone.append(peer)
        for work in pending:
            # gloo has no abort, but it closes all of a group's connections on any timeout.
            with suppress(RuntimeError):
                work.wait(timedelta(milliseconds=1))
        if self.has_nccl:
            with suppress(RuntimeError, AttributeError):
                dist.group.WORLD.abort()
        return gone

    def _receive(self, peer: int, tag: int) -> Any:
        return dist.irecv(torch.zeros(1, device="cpu"), peer, self._gloo, tag)
