"""Megatron's patterns, such as `([0]*3+[1]*58)` and `Et*3|(tt|)*29,m|L`, read without `eval`."""

import ast
import re
from functools import lru_cache

MAX_LAYERS = 10_000
_MAX_LENGTH = 4 * MAX_LAYERS
_MAX_OPERATORS = 200  # Python's parser recurses on each


@lru_cache(maxsize=64)
def per_layer(text: str, flag: str = "moe-layer-freq") -> int | list[int]:
    """A whole number, or a number for each layer. Raises ValueError for anything else."""
    if len(text) > _MAX_LENGTH or len(re.findall(r"[-+*(\[]", text)) > _MAX_OPERATORS:
        raise ValueError(f"--{flag} is too long or has over {_MAX_OPERATORS} operators")
    try:
        if "[" not in text:
            return int(text)
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except OverflowError:
        raise ValueError(f"--{flag} describes over {MAX_LAYERS} layers") from None
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"--{flag} {text!r} is not a number or a list pattern") from None


def _evaluate(node: ast.expr) -> int | list[int]:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.List(elts=items):
            numbers = [n for n in map(_evaluate, items) if isinstance(n, int)]
            if len(numbers) == len(items):
                return numbers
        case ast.BinOp(left=left, op=operator, right=right):
            match _evaluate(left), operator, _evaluate(right):
                case list(head), ast.Add(), list(tail):
                    return head + tail
                case int(first), ast.Add(), int(second):
                    return first + second
                case int(first), ast.Mult(), int(second):
                    return first * second
                case (list(part), ast.Mult(), int(times)) | (int(times), ast.Mult(), list(part)):
                    if max(len(part), 1) * times > MAX_LAYERS:
                        raise OverflowError
                    return part * times
    raise TypeError


def spell(pattern: list[int]) -> str:
    """The shortest plain spelling: runs of equal numbers, joined by +."""
    runs = re.finditer(r"(\d)\1*", "".join(map(str, pattern)))
    return "+".join(f"[{run[1]}]*{len(run[0])}" for run in runs)


def pipeline_stages(text: str) -> list[str]:
    """A layout string as its stages, each a run of E, t, m and L. Raises ValueError."""
    flag, room = "--pipeline-model-parallel-layout", _MAX_LENGTH - len(text)

    def repeat(match: re.Match[str]) -> str:
        nonlocal room
        times = int(match[2][:9])
        room -= len(match[1]) * times
        if room < 0:
            raise ValueError(f"{flag} describes over {MAX_LAYERS} layers")
        return match[1] * times

    if room < 0 or text.count("(") > _MAX_OPERATORS:
        raise ValueError(f"{flag} is too long or has over {_MAX_OPERATORS} groups")
    # Groups first and then single letters, as Megatron does; groups do not nest.
    grouped = re.sub(r"\(([^)]+)\)\*(\d+)", repeat, text.replace(",", ""))
    spelled = re.sub(r"(.)\*(\d+)", repeat, grouped)
    if odd := re.search(r"[^EtmL|]", spelled):
        raise ValueError(f"{flag} holds {odd[0]!r}, but a stage has only E, t, m and L")
    return spelled.split("|")
