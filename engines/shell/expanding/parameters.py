"""Parameter expansion: `$name`, and `${...}` in all its forms."""

import re
from collections.abc import Callable
from typing import NamedTuple

from engines.shell import variables
from engines.shell.expanding import arithmetic, operators
from engines.shell.shell import Shell
from engines.shell.state import Key
from engines.shell.syntax import Literal, Parameter, Word, bare_text
from engines.shell.unknowns import is_known

_DEFAULTING = ("-", "=", "+", "?")


class Several(NamedTuple):
    texts: list[str]
    is_joined: bool  # `*` rather than `@`


class Operand(NamedTuple):
    """The expansion is this word, quotes and all."""

    word: Word


class Parameters:
    def __init__(
        self, shell: Shell, text: Callable[[Word], str], pattern: Callable[[Word], str]
    ) -> None:
        self.shell, self._text, self._pattern = shell, text, pattern

    def expand(self, part: Parameter, *, starts_a_path: bool) -> str | Several | Operand:
        shell = self.shell
        if not part.name:
            raise shell.error(f"bash cannot expand {part.source[:80]}")
        if part.prefix == "!":
            if names := self._names(part):
                return names
            part = self._indirect(part)
        key, value = self._value(part)
        if part.operator.endswith(_DEFAULTING):
            return self._defaulted(part, key, value)
        if value is None:
            is_whole = part.subscript is None and part.prefix != "#"
            value = ""
            if is_whole:
                value = variables.in_place_of_unset(shell, part.name, starts_a_path=starts_a_path)
        if part.prefix == "#":
            return self._length(part, value)
        if part.operator == ":":
            return self._window(part, value)
        if not part.operator:
            return value
        operands = list(map(self._pattern, part.operands))
        if isinstance(value, str):
            return self._edited(part, value, operands)
        return value._replace(texts=[self._edited(part, text, operands) for text in value.texts])

    def is_left_to_the_job(self, part: Parameter) -> bool:
        """In a script that moetui wrote, a quoted variable was `{ expand = ... }`."""
        variable = self.shell.state.variable(part.name)
        return (
            self.shell.assumptions.is_exported
            and part.name.isidentifier()
            and not (part.prefix or part.subscript)
            and part.operator in ("", "-", ":-", "+", ":+")
            and (variable.value is None or bool({"x", "e"} & set(variable.attributes)))
        )

    def reference(self, part: Parameter) -> str:
        modifier = part.operator and part.operator + self._text(part.operands[0])
        return variables.reference(self.shell, part.name, modifier)

    def _value(self, part: Parameter) -> tuple[Key | None, str | Several | None]:
        shell = self.shell
        if part.name in ("@", "*"):
            return None, Several(list(shell.state.arguments), part.name == "*")
        if part.subscript is None:
            return None, variables.element(shell, part.name, None)
        if (every := bare_text(part.subscript)) in ("@", "*"):
            variable = variables.get(shell, part.name)
            shell.budget.copied(len(variable.array) * (20 if "A" in variable.attributes else 1))
            if variable.value is None and shell.state.unread and not part.operator:
                missing = variables.in_place_of_unset(shell, part.name)
                return None, Several([missing] * bool(missing), every == "*")
            return None, Several([variable.array[key] for key in variable.keys()], every == "*")  # noqa: SIM118
        key = arithmetic.key_of(shell, part.name, self._text(part.subscript))
        value = variables.element(shell, part.name, key)
        if value and isinstance(key, str) and not is_known(key):
            value = shell.asking(value, part.source)  # as a job array picks its settings
        return key, value

    def _names(self, part: Parameter) -> Several | None:
        """`${!array[@]}` and `${!prefix*}`."""
        if part.subscript and (every := bare_text(part.subscript)) in ("@", "*"):
            keys = variables.get(self.shell, part.name).keys()
            return Several(list(map(str, keys)), every == "*")
        if part.operator in ("@", "*") and not part.operands[0]:
            visible = self.shell.state.visible()
            self.shell.budget.copied(10 * len(visible))
            names = sorted(name for name in visible if name.startswith(part.name))
            return Several(names, part.operator == "*")
        return None

    def _indirect(self, part: Parameter) -> Parameter:
        name = self._value(part)[1]
        if isinstance(name, str) and (match := re.fullmatch(r"(\w+|[@*])(?:\[(.+)\])?", name)):
            subscript = (Literal(match[2]),) if match[2] else None
            return part._replace(name=match[1], prefix="", subscript=subscript)
        if isinstance(name, str) and not is_known(name):
            unknown = Literal(self.shell.asking(self.shell.unknowns.derived(name), part.source))
            return Parameter("?", part.source, operator="+", operands=((unknown,),))
        raise self.shell.error(f"bash cannot expand {part.source}: {part.name} names no variable")

    def _defaulted(
        self, part: Parameter, key: Key | None, value: str | Several | None
    ) -> str | Several | Operand:
        shell, name, kind = self.shell, part.name, part.operator[-1]
        if value is None and kind in "-+" and variables.is_search_path(name):
            return self.reference(part)
        number = variables.user_argument(shell, name)
        if value is None and number in shell.assumptions.supposed:
            value = variables.in_place_of_unset(shell, name)
        if value is None and not part.operands[0]:
            shell.report.doubts.append(number or name)
        texts = [value] if isinstance(value, str) else value.texts if value else []
        content = shell.assuming("".join(texts))
        is_set = bool(content if part.operator[0] == ":" else texts)
        if value is not None and is_set:
            if kind == "+" and shell.unknowns.whole(content) and part.operator[0] == ":":
                return shell.asking(shell.unknowns.derived(content), part.source)
            return Operand(part.operands[0]) if kind == "+" else value
        if kind == "-":
            return Operand(part.operands[0])
        if kind == "+":
            return Several([], False) if isinstance(value, Several) else ""
        if kind == "=":
            variables.assign(shell, name, self._text(part.operands[0]), key)
            return variables.element(shell, name, key) or ""
        causes = shell.unknowns.questions(*texts)
        asked = causes[0].name if causes else number or name
        mark = variables.ask(shell, asked, shell.unknowns.shown(part.source), is_demanded=True)
        if name.isidentifier():
            variables.assign(shell, name, mark, key)
        return mark

    def _length(self, part: Parameter, value: str | Several) -> str:
        shell = self.shell
        if isinstance(value, str):
            unknown = [] if is_known(value) else [value]
        else:
            may_be_many = "?" in variables.get(shell, part.name).attributes
            unknown = list(filter(shell.unknowns.whole, value.texts)) if may_be_many else []
        if unknown:
            return shell.asking(shell.unknowns.derived(*unknown), part.source)
        return str(len(value if isinstance(value, str) else value.texts))

    def _window(self, part: Parameter, value: str | Several) -> str | Several:
        shell = self.shell
        numbers = [arithmetic.evaluate(shell, self._text(word)) for word in part.operands]
        inputs = [*map(str, numbers), value if isinstance(value, str) else ""]
        if not is_known(*inputs):
            return shell.asking(shell.unknowns.derived(*inputs), part.source)
        offset, count = int(numbers[0]), int(numbers[1]) if numbers[1:] else None
        if isinstance(value, str):
            return value[operators.window(len(value), offset, count)]
        texts = value.texts
        if part.subscript is None:
            texts = [shell.state.script, *texts]
        elif offset > 0:  # it is an index, and an array may have gaps
            keys = variables.get(shell, part.name).array
            offset = sum(isinstance(key, str) or key < offset for key in keys)
        return value._replace(texts=texts[operators.window(len(texts), offset, count)])

    def _edited(self, part: Parameter, text: str, operands: list[str]) -> str:
        shell = self.shell
        if is_known(text, operands[0]):
            result = operators.apply(part.operator, text, operands, shell.budget)
            if result is not None:
                return result
        elif (part.operator, operands) == ("%", ["/"]) and not shell.unknowns.questions(text):
            return text.removesuffix("/")
        return shell.asking(shell.unknowns.derived(text, *operands), part.source)
