"""Draw a thousand graphs with a few dozen layouts: those of one shape differ only in words."""

import re
from dataclasses import replace
from html import escape
from types import SimpleNamespace
from typing import cast

from autograd_lab._records import Finding, Graph, GraphNode, GraphSave
from autograd_lab._render.graph import Drawing
from autograd_lab.book._playground.runs import Case

# A blank is one of these letters, repeated to the width of the word that will fill it.
_LETTERS = "αβγδεζηθικλμνξοπ"
_BLANK = re.compile(f"([{_LETTERS}]+)")
_NAME_WIDTH = len("LogSoftmaxBackward0")
# A drawing marks a save as overwritten if it has a finding, and asks that only for its lines.
_SILENT = cast(Finding, SimpleNamespace(writes=()))


class Graphs:
    """Lays out each shape of graph once."""

    def __init__(self) -> None:
        self._layouts: dict[str, list[str]] = {}
        self._not_drawn = ""

    def pieces(self, case: Case) -> list[str]:
        """Give the case's SVG, in pieces that other cases share. With no Graphviz, give words."""
        template, words = _blanked(case)
        key = repr(template)
        if key not in self._layouts and not self._not_drawn:
            try:
                self._layouts[key] = _BLANK.split(_sized(Drawing(template, None).svg))
            except ImportError as error:
                self._not_drawn = f'<p class="agl-caption">Not drawn: {escape(str(error))}</p>'
        if self._not_drawn:
            return [f"<p>{escape(_describe(case))}</p>", self._not_drawn]
        body = [words.get(piece, piece) for piece in self._layouts[key]]
        return [f'<svg role="img" aria-label="{escape(_describe(case))}"', *body]


def _overwritten(case: Case, kept: GraphSave) -> bool:
    name = kept.tensor.name
    return name in case.before and case.changed(name) and not kept.tensor.stale


def _blanked(case: Case) -> tuple[Graph, dict[str, str]]:
    words: dict[str, str] = {}

    def blank(word: str) -> str:
        mark = _LETTERS[len(words)] * len(word)
        words[mark] = escape(word)
        return mark

    def save(kept: GraphSave) -> GraphSave:
        finding = _SILENT if _overwritten(case, kept) else None
        return GraphSave(
            replace(kept.tensor, node="", name=blank(kept.tensor.name)), finding=finding
        )

    def name(node: GraphNode) -> str:
        # Most operations keep one tensor. With names of one width, they all share their layouts.
        padded = node.name.center(_NAME_WIDTH, "\xa0") if len(node.kept) == 1 else node.name
        return node.name if node.leaf else blank(padded)

    nodes = tuple(
        replace(node, name=name(node), kept=tuple(map(save, node.kept)))
        for node in case.graph.nodes
    )
    return replace(case.graph, nodes=nodes), words


def _sized(svg: str) -> str:
    """Drop the opening of the tag, and what the style sheet overrides anyway."""
    width = float(re.findall(r'width="([\d.]+)pt"', svg)[0])
    svg = re.sub(r' font-family="[^"]*"|\n', " ", svg.removeprefix("<svg"))
    return f' style="width:{width * 1.2:.0f}px;min-width:{width * 0.95:.0f}px"{svg}'


def _describe(case: Case) -> str:
    steps = []
    for node in case.graph.nodes:
        saves = [
            ("a stale " if kept.tensor.stale else "an overwritten " * _overwritten(case, kept))
            + kept.tensor.name
            for kept in node.kept
        ]
        if not node.leaf:
            steps.append(node.name + (f", which keeps {' and '.join(saves)}" if saves else ""))
    return f"The graph: {'; then '.join(steps)}."
