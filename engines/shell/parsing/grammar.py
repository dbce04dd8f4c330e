"""Builds the syntax tree from tree-sitter's parse of a script's outline."""

from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any

import tree_sitter
import tree_sitter_bash

from engines.shell.limits import NESTING, Budget, ScriptError
from engines.shell.parsing.commands import CommandScanner
from engines.shell.parsing.outline import Outline
from engines.shell.parsing.words import Origin
from engines.shell.syntax import (
    NOTHING,
    Block,
    Calculation,
    Chain,
    For,
    Function,
    If,
    Literal,
    Node,
    Not,
    Pipeline,
    Redirected,
    Region,
    Subshell,
    While,
)

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_CLOSER_OF = {"if": "fi", "do": "done", "case": "esac", "{": "}", "(": ")"}


class Parser(CommandScanner):
    def commands(self, *, opened_at: int | None = None) -> Node:
        outline = Outline(self)
        outline.scan(opened_at)
        _check_pairs(outline)
        return _Tree(outline).build()


def parse(text: str, origin: Origin, budget: Budget) -> Node:
    """A file is read again for each edit that is tried, and most files are not the edited one."""
    if not origin.path:
        return Parser(text, origin, budget).commands()
    tree, steps = _parse_file(text, origin)
    budget.spend(steps)
    return tree


@lru_cache(maxsize=64)
def _parse_file(text: str, origin: Origin) -> tuple[Node, float]:
    budget = Budget()
    return Parser(text, origin, budget).commands(), budget.steps


def regions(text: str) -> list[Region]:
    """As far as the text parses."""
    parser = Parser(text, Origin(""), Budget())
    with suppress(ScriptError, RecursionError):
        parser.commands()
    return parser.regions


def _check_pairs(outline: Outline) -> None:
    """tree-sitter would notice too, but cannot say which line is at fault."""
    scanner, unclosed = outline.scanner, list[tuple[str, int]]()
    for token, start in zip(outline.tokens, outline.starts, strict=True):
        innermost = _CLOSER_OF[unclosed[-1][0]] if unclosed else None
        if token in _CLOSER_OF:
            unclosed.append((token, start))
            if len(unclosed) > NESTING:
                scanner.budget.where = scanner.where(start)
                raise scanner.budget.too_deep()
        elif token == innermost:
            unclosed.pop()
        elif token in _CLOSER_OF.values() and (token, innermost) != (")", "esac"):
            raise scanner.error(f"unexpected {token}", start)
    if unclosed:
        opener, start = unclosed[-1]
        raise scanner.error(f"this {opener} has no {_CLOSER_OF[opener]}", start)


class _Tree:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._token_ends = list(accumulate(len(token) + 1 for token in outline.tokens))

    def build(self) -> Node:
        text = " ".join(self.outline.tokens) + "\n"
        root = tree_sitter.Parser(_BASH).parse(text.encode()).root_node
        if root.has_error:
            while faulty := next((child for child in root.children if child.has_error), None):
                root = faulty
            raise self._error(root)
        return self._block(root.children, may_be_empty=True)

    def _start(self, node: tree_sitter.Node) -> int:
        """Where the node starts in the script."""
        token = bisect_right(self._token_ends, node.start_byte)
        return self.outline.starts[min(token, len(self._token_ends) - 1)]

    def _error(self, node: tree_sitter.Node) -> ScriptError:
        scanner, start = self.outline.scanner, self._start(node)
        near = scanner.text[start : start + 200].split()[:1] or ["the end"]
        return scanner.error(f"a command is incomplete or misplaced near {near[0]}", start)

    def _meaning(self, node: tree_sitter.Node) -> Any:
        if (meaning := self.outline.meanings.get((node.text or b"").decode())) is None:
            raise self._error(node)
        return meaning

    def _block(self, children: list[tree_sitter.Node], *, may_be_empty: bool = False) -> Node:
        nodes: list[Node] = []
        for child in children:
            if child.is_named:
                nodes.append(self._node(child))
            elif child.type == "&":
                nodes[-1] = Subshell(nodes[-1], is_background=True)
        if not nodes and not may_be_empty:
            raise self._error(children[0])
        return nodes[0] if len(nodes) == 1 else Block(nodes)

    def _node(self, node: tree_sitter.Node) -> Any:
        children = node.children
        match node.type:
            case "command":
                return self._meaning(node)
            case "list" | "pipeline":
                return self._chain(node)
            case "compound_statement" | "do_group":
                return self._block(children)
            case "subshell":
                return Subshell(self._block(children))
            case "function_definition":
                return self._meaning(children[0])._replace(body=self._node(children[-1]))
            case "if_statement":
                return self._if(children)
            case "while_statement":
                condition = self._block(children[:-1])
                condition = Not(condition) if children[0].type == "until" else condition
                where = self.outline.scanner.where(self._start(node))
                return While(condition, self._node(children[-1]), NOTHING, where)
            case "for_statement":
                return _loop(self._meaning(children[1]), self._node(children[-1]))
            case "case_statement":
                arms = [self._arm(item.children) for item in children if item.type == "case_item"]
                return self._meaning(children[1])._replace(arms=arms)
        raise self._error(node)

    def _arm(self, children: list[tree_sitter.Node]) -> Any:
        body = self._block(children[1:], may_be_empty=True)
        return self._meaning(children[0])._replace(body=body)

    def _if(self, children: list[tree_sitter.Node]) -> If:
        clauses = [child for child in children if child.type.endswith("_clause")]
        own = [child for child in children if not child.type.endswith("_clause")]
        branches, otherwise = [], None
        for parts in (own, *(clause.children for clause in clauses)):
            if parts[0].type == "else":
                otherwise = self._block(parts)
            else:
                then = [part.type for part in parts].index("then")
                branches.append((self._block(parts[:then]), self._block(parts[then:])))
        return If(branches, otherwise or NOTHING)

    def _chain(self, root: tree_sitter.Node) -> Node:
        """Without recursion, as a long chain is a deep tree."""
        operators, pipelines, waiting = list[str](), [list[Node]()], [root]
        while waiting:
            node = waiting.pop()
            if node.type in ("list", "pipeline"):
                waiting += reversed(node.children)
            elif node.type in ("&&", "||"):
                operators.append(node.type)
                pipelines.append([])
            elif node.is_named:
                pipelines[-1].append(self._node(node))
        first, *rest = map(_pipeline, pipelines)
        return Chain(first, list(zip(operators, rest, strict=True))) if rest else first


def _pipeline(members: list[Node]) -> Node:
    """In the outline, `!` and trailing redirections are members with no body."""
    stages: list[Node] = []
    negated = False
    for member in members:
        if isinstance(member, Not) and member.body is NOTHING:
            negated = not negated
        elif isinstance(member, Redirected) and member.body is NOTHING and stages:
            last = stages.pop()
            if isinstance(last, Function):  # its redirections apply to each call
                stages.append(last._replace(body=member._replace(body=last.body)))
            else:
                stages.append(member._replace(body=last))
        else:
            stages.append(member)
    whole = stages[0] if len(stages) == 1 else Pipeline(stages)
    return Not(whole) if negated else whole


def _loop(header: For | list[Calculation], body: Node) -> Node:
    if isinstance(header, For):
        return header._replace(body=body)
    start, condition, step = header
    is_empty = all(isinstance(p, Literal) and not p.text.strip() for p in condition.expression)
    loop = While(NOTHING if is_empty else condition, body, step, start.where)
    return Block([Not(start), loop])  # `Not`, or a start of 0 would end a script under `set -e`
