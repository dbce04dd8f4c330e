"""Megatron's layer patterns, such as `([0]*3+[1]*58)`, read without `eval`."""

import ast

MAX_LAYERS = 10_000
_MAX_LENGTH = 2_000


def moe_layer_freq(text: str) -> int | list[int]:
    """A whole number, or a 0 or 1 for each layer. Raises ValueError for anything else."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"--moe-layer-freq is longer than {_MAX_LENGTH} characters")
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, RecursionError):
        raise ValueError(f"--moe-layer-freq {text!r} is not a number or a list pattern") from None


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
                case (list(part), ast.Mult(), int(times)) | (int(times), ast.Mult(), list(part)):
                    if max(len(part), 1) * times > MAX_LAYERS:
                        raise ValueError(f"--moe-layer-freq describes over {MAX_LAYERS} layers")
                    return part * times
    raise TypeError
