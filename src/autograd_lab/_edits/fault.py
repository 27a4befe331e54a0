"""A finding, located in the syntax trees of the user's files."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autograd_lab._edits import syntax
from autograd_lab._edits.source import Source
from autograd_lab._records import Finding, SourceLocation, Write

# Gives None for a file that is not ours to edit.
Reader = Callable[[str], Source | None]


@dataclass(frozen=True)
class Site:
    """An expression that was running."""

    source: Source
    node: Any
    location: SourceLocation
    caller: "Site | None"

    @property
    def statement(self) -> Any:
        """None within a lambda."""
        return next((n for n in self.source.ancestors(self.node) if isinstance(n, ast.stmt)), None)

    @property
    def scope(self) -> Any:
        return self.source.scope(self.node)

    @property
    def loops(self) -> list[ast.For | ast.While]:
        """Innermost first."""
        return [n for n in self.source.ancestors(self.node) if isinstance(n, ast.For | ast.While)]

    @property
    def is_statement(self) -> bool:
        """Whether its value is thrown away."""
        return isinstance(self.source.parent(self.node), ast.Expr)

    @property
    def stack(self) -> list["Site"]:
        return [self, *(self.caller.stack if self.caller else ())]

    def is_in(self, node: ast.AST) -> bool:
        return node in self.source.ancestors(self.node)


@dataclass(frozen=True)
class Order:
    """Statements of one block: the writes, and after them the backward that they spoil."""

    source: Source
    block: list[ast.stmt]
    writes: list[ast.stmt]
    backward: ast.stmt
    sources: Sequence[Source]  # where the functions that they call may be defined

    @property
    def has_whole_lines(self) -> bool:
        """Whether its statements can be moved."""
        return all(map(self.source.stands_alone, self.block))

    @property
    def follows_backward(self) -> bool:
        """Whether the first write comes after another backward, as an update does."""
        before = self.block[: self.block.index(self.writes[0]) + 1]
        return any(syntax.calls(each, "backward", "grad") for each in before)

    def between(self, first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
        return self.block[self.block.index(first) + 1 : self.block.index(last)]

    def around(self, statement: ast.stmt, step: int, *names: str) -> list[ast.stmt]:
        """Give the calls of these names that stand just before (-1) or after (1) a statement."""
        found, n = [], self.block.index(statement) + step
        while 0 <= n < len(self.block) and syntax.called(self.block[n]) in names:
            found.append(self.block[n])
            n += step
        return found[::step]


class Fault:
    def __init__(self, finding: Finding, read: Reader, files: Sequence[str] = ()) -> None:
        """`files` are more of the program's own, in which to look for a layer's construction."""
        self.finding, self._read, self._files = finding, read, files
        refusal = finding._refusal
        self.cause = finding._cause.name
        self.is_refusal = refusal is not None
        self.save = self._site(finding.saved)
        self.backward = self._site(finding._backward)
        self.origin = self._site(refusal.origin) if refusal else None
        located = [(w, self._site(w.place)) for w in finding.writes if w.manner != "origin"]
        self.writes: list[tuple[Write, Site]] = [(w, site) for w, site in located if site]

    @property
    def is_hidden(self) -> bool:
        """Whether a write that autograd did not record changed a tensor that has a history."""
        if self.finding.values != "changed" or not self.finding._save.computed:
            return False
        declared = [w for w, site in self.writes if _marks_dirty(site.scope)]
        writes = [each for each in self.finding.writes if each not in declared]
        return any(not each._history or each.manner in ("uncounted", "rebind") for each in writes)

    @property
    def is_of_weight(self) -> bool:
        by_optimizer = any(write.place.optimizer for write in self.finding.writes)
        return by_optimizer or self.finding._save.role == "weight"

    @property
    def is_carried(self) -> bool:
        """Whether a backward may have reached into the graph of an earlier turn of its loop."""
        if self.cause != "second backward":
            return self.finding._carried or (self.is_of_weight and not self.orders)
        return bool(self.origin and self.backward and self.origin.node is self.backward.node)

    @property
    def is_of_training(self) -> bool:
        """Whether it lies in the order of backward passes and updates, not in one write."""
        if self.cause == "second backward" or self.finding._carried:
            return True
        if any(write.place.optimizer for write in self.finding.writes):
            return True
        return self.is_of_weight and (
            not self.orders or any(o.follows_backward for o in self.orders)
        )

    @property
    def sources(self) -> list[Source]:
        sites = [self.save, self.backward, *(site for _, site in self.writes)]
        near = [each.source for site in sites if site for each in site.stack]
        return list(dict.fromkeys([*near, *filter(None, map(self._read, self._files))]))

    @cached_property
    def orders(self) -> list[Order]:
        """Find the blocks, innermost first, in which a write comes before the backward."""
        earlier = [site for _, site in self.writes]
        if self.cause == "second backward" and self.origin:
            earlier = [self.origin]
        sites = [each for site in earlier for each in site.stack]
        found = []
        for site in self.backward.stack if self.backward else ():
            for backward in site.source.ancestors(site.node):
                if isinstance(backward, ast.stmt):
                    block = site.source.block(backward)
                    before = block[: block.index(backward)]
                    writes = [n for n in before if any(each.is_in(n) for each in sites)]
                    if writes:
                        found.append(Order(site.source, block, writes, backward, self.sources))
        return found

    def saves_beside_backward(self) -> Iterator[tuple[Site, Site]]:
        """Pair the lines of one function that lead to the save and to the backward."""
        for backward in self.backward.stack if self.backward else ():
            for save in self.save.stack if self.save else ():
                if save.scope is backward.scope and save.statement is not backward.statement:
                    yield save, backward

    def _site(self, location: SourceLocation | None) -> Site | None:
        """Locate a line and its callers. A line in a library is passed over."""
        site = None
        for each in reversed((location, *location.callers)) if location else ():
            source = self._read(each.file)
            if source is not None and (node := _node(source, each)) is not None:
                site = Site(source, node, each, site)
        return site


def _marks_dirty(scope: ast.AST) -> bool:
    """A custom Function writes with gradients off, and tells autograd afterwards."""
    return isinstance(scope, ast.FunctionDef) and bool(syntax.calls(scope, "mark_dirty"))


def _node(source: Source, location: SourceLocation) -> Any:
    line = "".join(source.lines[location.line - 1 : location.line])
    if line.strip() != location.code.strip():  # the file has changed since it ran
        return None
    if location.position:
        return source.node_at(location.position)
    # A write from outside torch is known only by its line.
    for node in ast.walk(source.tree):
        is_simple = isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
        if is_simple and node.lineno <= location.line <= node.end_lineno:  # type: ignore[attr-defined]
            if isinstance(node, ast.Assign) and syntax.aliased(node.targets[0]):
                return node.targets[0]
            return node if isinstance(node, ast.AugAssign) else node.value  # type: ignore[attr-defined]
    return None
