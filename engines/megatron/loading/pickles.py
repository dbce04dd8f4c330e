"""The plain data in a pickle, from a walk over its opcodes. Nothing is imported or called.

An object becomes the dictionary of its attributes, and whatever else needs code becomes None.
"""

import itertools
import pickletools
from typing import Any, BinaryIO

_MOST_OPCODES = 2_000_000  # a rank's 10,000 tensors take a sixth of that
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_TUPLE": list}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_CALLS = ("REDUCE", "NEWOBJ", "NEWOBJ_EX")


def read(file: BinaryIO) -> Any:
    """Raises ValueError if it is no pickle."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[int, Any] = {}
    try:
        for opcode, value, _ in itertools.islice(pickletools.genops(file), _MOST_OPCODES):
            name = opcode.name
            if name == "STOP":
                return stack.pop()
            if name == "MARK":
                outer.append(stack)
                stack = []
            elif name.endswith("PUT") or name == "MEMOIZE":
                memo[len(memo) if value is None else int(value)] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[int(value or 0)])
            else:
                wanted, marked = opcode.stack_before, []
                if pickletools.markobject in wanted:
                    marked, stack = stack, outer.pop()
                    wanted = wanted[: wanted.index(pickletools.markobject)]
                operands = [stack.pop() for _ in wanted][::-1] + marked
                stack += [_result(name, value, operands)] * len(opcode.stack_after)
    except (LookupError, TypeError, OverflowError, MemoryError) as error:
        raise ValueError("is not a pickle") from error
    raise ValueError("is too long")


def _result(name: str, value: object, operands: list[Any]) -> Any:
    if name in _EMPTY:
        return _EMPTY[name]()
    if name in _CALLS:
        return {}
    if name.startswith("TUPLE"):
        return operands
    if not operands:
        return _CONSTANTS.get(name, None if name == "GLOBAL" else value)
    first, *rest = operands
    if name.startswith("SETITEM") and isinstance(first, dict):
        pairs = zip(rest[::2], rest[1::2], strict=True)
        first.update((key, each) for key, each in pairs if isinstance(key, str))
    elif name.startswith("APPEND") and isinstance(first, list):
        first += rest
    elif name == "BUILD" and isinstance(first, dict) and isinstance(rest[0], dict):
        first.update(rest[0])
    return first if isinstance(first, dict | list) else None
