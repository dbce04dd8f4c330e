"""The syntax tree. Each `where` is `file:line`, and each `source` is the text as written."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Span(NamedTuple):
    start: int
    end: int


class Region(NamedTuple):
    """A stretch of a script in which other rules of quoting hold."""

    start: int
    end: int
    opener: str  # a quote, `$'`, `$(`, `#`, or `<<` or `<<'` for a here-document


class Literal(NamedTuple):
    text: str
    quoted: bool = False


class Quoted(NamedTuple):
    parts: "Word"


class Parameter(NamedTuple):
    name: str
    source: str
    prefix: str = ""  # `#` for a length, `!` for keys or indirection
    subscript: "Word | None" = None
    operator: str = ""
    operands: "tuple[Word, ...]" = ()


class Substitution(NamedTuple):
    body: "Node"
    source: str
    as_file: bool = False  # `<(...)`


class Arithmetic(NamedTuple):
    expression: "Word"
    source: str


Part: TypeAlias = Literal | Quoted | Parameter | Substitution | Arithmetic
Word: TypeAlias = tuple[Part, ...]


class Assignment(NamedTuple):
    name: str  # empty for `[key]=value` in an array
    subscript: Word | None
    appends: bool
    value: "Word | list[Word | Assignment]"


@dataclass
class Redirect:
    descriptor: str
    operator: str
    target: Word  # a here-document's body, once its line has ended
    span: Span  # of the target


class Simple(NamedTuple):
    assignments: list[Assignment]
    words: list[Word | Assignment]  # `export` and its like take assignments
    redirects: list[Redirect]
    where: str
    source: str
    file: str  # empty for a command in a string, whose spans are not those of a file
    span: Span
    assignment_spans: list[Span]
    word_spans: list[Span]


class Test(NamedTuple):
    words: list[Word]
    where: str
    source: str


class Calculation(NamedTuple):
    expression: Word
    where: str
    source: str


class Block(NamedTuple):
    nodes: "list[Node]"


class Subshell(NamedTuple):
    body: "Node"
    is_background: bool = False


class Not(NamedTuple):
    body: "Node"


class Redirected(NamedTuple):
    body: "Node"
    redirects: list[Redirect]


class Pipeline(NamedTuple):
    stages: "list[Node]"


class Chain(NamedTuple):
    first: "Node"
    rest: "list[tuple[str, Node]]"  # each after `&&` or `||`


class If(NamedTuple):
    branches: "list[tuple[Node, Node]]"
    otherwise: "Node"


class While(NamedTuple):
    condition: "Node"
    body: "Node"
    step: "Node"
    where: str


class For(NamedTuple):
    name: str
    words: list[Word]
    body: "Node"
    where: str


class Arm(NamedTuple):
    patterns: list[Word]
    body: "Node"
    ending: str  # `;;`, `;&` or `;;&`


class Case(NamedTuple):
    subject: Word
    arms: list[Arm]
    where: str


class Function(NamedTuple):
    name: str
    body: "Node"


Node: TypeAlias = (
    Simple
    | Test
    | Calculation
    | Block
    | Subshell
    | Not
    | Redirected
    | Pipeline
    | Chain
    | If
    | While
    | For
    | Case
    | Function
)
NOTHING = Block([])


def bare_text(word: Word | Assignment) -> str | None:
    """The text of a word that has no quotes or expansions, as keywords and operators must."""
    if len(word) == 1 and isinstance(part := word[0], Literal) and not part.quoted:
        return part.text
    return None
