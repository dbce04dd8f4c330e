"""Bash's integer arithmetic. A number that is not known is a mark."""

import operator
import re
from collections.abc import Callable

from engines.shell import variables
from engines.shell.shell import Shell
from engines.shell.state import Key
from engines.shell.unknowns import MARK, is_known

Number = int | str
_TOKEN = re.compile(
    rf"(?:[\w#@]|{MARK.pattern})+|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S", re.ASCII
)
_LEVELS = "||,&&,|,^,&,== !=,< > <= >=,<< >>,+ -,* / %,**".split(",")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ASSIGNMENTS = "= += -= *= /= %= <<= >>= &= |= ^=".split()


def quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "||": lambda a, b: bool(a or b),
    "&&": lambda a, b: bool(a and b),
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": quotient,
    "%": lambda a, b: a - b * quotient(a, b),
    "**": lambda a, b: pow(a, b, 1 << 64),
}


def evaluate(shell: Shell, text: str) -> Number:
    if re.fullmatch(r"[1-9][0-9]{0,17}|0", text):
        return int(text)
    with shell.budget.deeper():
        return _Evaluator(shell, text).whole()


def key_of(shell: Shell, name: str, subscript: str) -> Key:
    variable = variables.get(shell, name)
    if "A" in variable.attributes:
        return subscript
    index = evaluate(shell, subscript)
    if isinstance(index, int) and index < 0:
        return index + int(max(variable.array, default=-1)) + 1
    return index


class _Evaluator:
    def __init__(self, shell: Shell, text: str) -> None:
        self.shell, self.text = shell, text
        self.tokens = _TOKEN.findall(text)[::-1]
        self.is_live = True  # false in an operand that `&&`, `||` or `?:` passes over
        shell.budget.spend(1 + len(self.tokens) / 4)

    def whole(self) -> Number:
        value = self._sequence() if self.tokens else 0
        if self.tokens:
            raise self._error(f"unexpected {self.tokens[-1]}")
        return value

    def _error(self, cause: str) -> Exception:
        return self.shell.error(f"bash cannot compute {self.text.strip()[:80]}: {cause}")

    def _take(self, *signs: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in signs else ""

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._error(f"{sign} is missing")

    def _sequence(self) -> Number:
        with self.shell.budget.deeper():
            value = self._choice()
            while self._take(","):
                value = self._choice()
        return value

    def _choice(self) -> Number:
        condition = self._binary(0)
        if not self._take("?"):
            return condition
        yes = self._only_if(condition != 0, self._sequence)
        self._expect(":")
        no = self._only_if(condition == 0 or isinstance(condition, str), self._choice)
        if isinstance(condition, str):
            return self.shell.unknowns.derived(condition, str(yes), str(no))
        return yes if condition else no

    def _only_if(self, is_needed: bool, operand: Callable[[], Number]) -> Number:
        was_live, self.is_live = self.is_live, self.is_live and is_needed
        with self.shell.budget.deeper():
            value = operand()
        self.is_live = was_live
        return value

    def _binary(self, lowest: int) -> Number:
        left = self._operand()
        while self.tokens and (level := _PRECEDENCE.get(self.tokens[-1], -1)) >= lowest:
            left = self._operation(left, self.tokens.pop(), level)
        return left

    def _operation(self, left: Number, sign: str, level: int) -> Number:
        is_decided = isinstance(left, int) and sign == ("||" if left else "&&")
        right = self._only_if(not is_decided, lambda: self._binary(level + (sign != "**")))
        return int(bool(left)) if is_decided else self._apply(left, sign, right)

    def _apply(self, left: Number, sign: str, right: Number) -> Number:
        if isinstance(left, str) or isinstance(right, str):
            return self.shell.unknowns.derived(str(left), str(right))
        if not self.is_live:
            return 0
        if sign in ("/", "%") and right == 0:
            raise self._error("division by 0")
        if sign == "**" and right < 0:
            raise self._error("the exponent is negative")
        return _wrapped(OPERATIONS[sign](left, right))

    def _operand(self) -> Number:
        if not self.tokens:
            raise self._error("an operand is missing")
        token = self.tokens.pop()
        if token == "(":
            value = self._sequence()
            self._expect(")")
            return value
        if token in ("++", "--") and self.tokens and self.tokens[-1].isidentifier():
            name, key = self._target(self.tokens.pop())
            return self._store(name, key, self._apply(self._load(name, key), token[0], 1))
        if token in ("+", "-", "!", "~", "++", "--"):
            left, sign = {"-": (0, "-"), "!": (0, "=="), "~": (-1, "^")}.get(token, (0, "+"))
            return self._apply(left, sign, self._only_if(True, self._operand))
        if not is_known(token):
            return self.shell.unknowns.derived(token)
        return self._variable(*self._target(token)) if token.isidentifier() else self._number(token)

    def _target(self, name: str) -> tuple[str, Key | None]:
        if not self._take("["):
            return name, None
        inside, depth = [], 0
        while self.tokens and (depth or self.tokens[-1] != "]"):
            inside.append(self.tokens.pop())
            depth += (inside[-1] == "[") - (inside[-1] == "]")
        self._expect("]")
        return name, key_of(self.shell, name, "".join(inside))

    def _variable(self, name: str, key: Key | None) -> Number:
        if sign := self._take(*_ASSIGNMENTS):
            value = self._only_if(True, self._choice)
            if sign != "=":
                value = self._apply(self._load(name, key), sign[:-1], value)
            return self._store(name, key, value)
        value = self._load(name, key)
        if sign := self._take("++", "--"):
            self._store(name, key, self._apply(value, sign[0], 1))
        return value

    def _load(self, name: str, key: Key | None) -> Number:
        if not self.is_live:
            return 0
        text = variables.element(self.shell, name, key)
        if text is None and key is None:
            text = variables.in_place_of_unset(self.shell, name)
        return evaluate(self.shell, text or "0")

    def _store(self, name: str, key: Key | None, value: Number) -> Number:
        if self.is_live:
            variables.assign(self.shell, name, str(value), key)
        return value

    def _number(self, token: str) -> int:
        base, _, digits = token.rpartition("#")
        try:
            if "_" not in token:
                by_prefix = 16 if token[:2] in ("0x", "0X") else 8 if token[0] == "0" else 10
                return _wrapped(int(digits, int(base) if base else by_prefix))
        except ValueError:
            pass
        raise self._error(f"{token[:40]} is not a whole number")


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)
