"""What the ranks of one run share through torch's store: claims, and a journal in one order."""

import pickle
import time
from contextlib import suppress
from typing import Any

import torch.distributed as dist


class StoreLost(Exception):
    """Whichever process hosted the store has gone."""


class StoreClient:
    """Uses only calls that never wait for a key, and that every kind of store has."""

    def __init__(self, name: str, rank: int, world_size: int) -> None:
        self._store = dist.PrefixStore(f"dts/{name}", dist.distributed_c10d._get_default_store())
        self._rank, self._world_size = rank, world_size
        self._length = 0  # of the journal, as far as it has been read
        self._own_keys: set[str] = set()

    def draw(self, stage: int) -> int:
        """0 for the first rank to ask, then 1, and so on."""
        self._own_keys.add(key := f"tickets/{stage}")
        return int(self._call("add", key, 1)) - 1

    def count(self, topic: str, more: int) -> int:
        """A total that all ranks add to."""
        self._own_keys.add(key := f"count/{topic}")
        return int(self._call("add", key, more))

    def claim(self, index: int) -> bool:
        self._own_keys.add(key := f"claim/{index}")
        return bool(self._call("add", key, 1) == 1)

    def publish(self, topic: str, value: object) -> None:
        self._own_keys.add(key := f"{topic}/{self._rank}")
        self._call("set", key, str(value))

    def published(self, topic: str, rank: int) -> str:
        key = f"{topic}/{rank}"
        return str(self._call("get", key).decode()) if self._call("check", [key]) else ""

    def append(self, notes: list[Any]) -> list[Any]:
        """Returns what has not been read yet, up to and including `notes`."""
        entry, read = pickle.dumps((self._rank, notes)), list[Any]()
        while True:
            key = f"journal/{self._length}"
            found = self._call("compare_set", key, "", entry)
            self._length += 1
            if found == entry:
                return read + notes
            read += pickle.loads(found)[1]

    def read(self) -> list[Any]:
        read = []
        while self._call("check", [key := f"journal/{self._length}"]):
            read += pickle.loads(self._call("get", key))[1]
            self._length += 1
        return read

    def leave(self, *, linger_s: float, tidy: bool) -> None:
        """Rank 0 goes last, as the store may live in its process."""
        with suppress(StoreLost):
            for key in self._own_keys if tidy else ():
                self._call("delete_key", key)
            left, deadline = self._call("add", "left", 1), time.monotonic() + linger_s
            while self._rank == 0 and left < self._world_size and time.monotonic() < deadline:
                time.sleep(0.0002 if tidy else 0.01)
                left = self._call("add", "left", 0)
            if tidy and self._rank == 0 and left == self._world_size:
                for key in ("left", *(f"journal/{number}" for number in range(self._length))):
                    self._call("delete_key", key)

    def _call(self, method: str, *args: object) -> Any:
        try:
            return getattr(self._store, method)(*args)
        except RuntimeError as error:
            raise StoreLost(str(error).partition("\n")[0]) from error
