"""Make each fix run alone when it is copied.

A cell offers a fix if it has the tag `fix`, or follows a paragraph that begins with a bold "Fix."
Its copy button also takes the imports and definitions that it needs from earlier cells.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from symtable import SymbolTable, symtable

from docutils import nodes
from myst_nb.core.read import read_myst_markdown_notebook
from sphinx.application import Sphinx

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.Assign, ast.FunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class _Statement:
    text: str
    binds: set[str]
    reads: set[str]
    is_definition: bool


def _globals_read(scope: SymbolTable) -> set[str]:
    symbols = scope.get_symbols()
    names = {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    return names.union(*map(_globals_read, scope.get_children()))


def _is_definition(node: ast.stmt) -> bool:
    if isinstance(node, ast.With):  # the block may decide what is made, as `no_grad` does
        return all(map(_is_definition, node.body))
    return isinstance(node, _DEFINITIONS)


def _statements(cell: str) -> Iterator[_Statement]:
    lines = re.sub(r"(?m)^[%!].*", "", cell).splitlines()  # magics are not Python
    for node in ast.parse("\n".join(lines)).body:
        start = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
        text = "\n".join(lines[start - 1 : node.end_lineno])
        scope = symtable(text, "cell", "exec")
        binds = {s.get_name() for s in scope.get_symbols() if s.is_assigned() or s.is_imported()}
        reads = _globals_read(scope)
        if not isinstance(node, ast.Assign):  # `x = x + 1` needs an older x, but a loop does not
            reads -= binds
        yield _Statement(text, binds, reads, _is_definition(node))


def needed_by(cell: str, earlier: Sequence[str]) -> list[str]:
    """Give the statements of the `earlier` cells that define the names which `cell` reads."""
    missing: set[str] = set()
    for statement in reversed(list(_statements(cell))):
        missing = missing - statement.binds | statement.reads
    needed: list[str] = []
    for statement in reversed([each for source in earlier for each in _statements(source)]):
        if statement.is_definition and statement.binds & missing:
            missing = missing - statement.binds | statement.reads
            needed.insert(0, statement.text)
    return needed


def _offers_a_fix(cell: nodes.container) -> bool:
    before = cell.previous_sibling()
    introduced = isinstance(before, nodes.paragraph) and before.astext().startswith("Fix.")
    return introduced or "tag_fix" in cell["classes"]


def _complete_fixes(app: Sphinx, doctree: nodes.document) -> None:
    cells = [c for c in doctree.findall(nodes.container) if c.get("nb_element") == "cell_code"]
    if not (fixes := list(filter(_offers_a_fix, cells))):
        return
    # From the source, as the page lacks the cells that it hides.
    text = Path(app.env.doc2path(app.env.docname)).read_text(encoding="utf-8")
    notebook = read_myst_markdown_notebook(text).cells
    for fix in fixes:
        place = fix["cell_index"]
        earlier = [cell.source for cell in notebook[:place] if cell.cell_type == "code"]
        fix["classes"].append("fix")
        if needed := needed_by(notebook[place].source, earlier):
            setup = escape("\n".join(["# From earlier on the page:", *needed, "\n\n"]))
            fix += nodes.raw("", f'<template class="setup">{setup}</template>', format="html")


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", _complete_fixes)
