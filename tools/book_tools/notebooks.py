"""Turn each chapter into a plain notebook, with no MyST left in it."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from IPython.core.inputtransformer2 import TransformerManager
from markdown_it import MarkdownIt

from autograd_lab._notebook import Cell, code_cell, dumps, install_cell, markdown_cell
from autograd_lab.exercises._catalogue import find
from autograd_lab.exercises._cells import book_cells
from book_tools import ROOT
from book_tools.imports import libraries
from book_tools.wheel import WHEEL

_MARKDOWN = MarkdownIt("commonmark")
_CHAPTER_LINK = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])+)\]\(([\w-]+)\.md(#[\w-]+)?\)")
# The site's pages have this link in their header, and a notebook has no header.
_WHEEL_LINK = re.compile(r'[Tt]he\s+"Wheel"\s+link(\s+at\s+the\s+top\s+of\s+\w+\s+page)?')
_LEFTOVER = re.compile(r"^[> ]*(?:`{3,}|:{3,})\{[\w-]+\}|\{[\w:-]+\}`[^`]|^\([\w-]+\)=$", re.M)


@dataclass(frozen=True)
class Directive:
    argument: str
    options: dict[str, str]
    body: str


def _code(directive: Directive) -> list[Cell]:
    return [code_cell(directive.body)]


def _details(title: str, body: str) -> str:
    title = escape(title, quote=False)
    return f"<details>\n<summary><b>{title}</b></summary>\n\n{body}\n\n</details>"


def _admonition(directive: Directive) -> list[Cell]:
    if "dropdown" in directive.options.get("class", ""):
        text = _details(directive.argument, directive.body)
    else:
        lines = f"**{directive.argument}**\n\n{directive.body}".splitlines()
        text = "\n".join(f"> {line}".rstrip() for line in lines)
    return [markdown_cell(text)]


def _exercise(directive: Directive) -> list[Cell]:
    make = {"code": code_cell, "markdown": markdown_cell}
    return [make[cell.kind](cell.source) for cell in book_cells(find(directive.argument))]


_HANDLERS: dict[str, Callable[[Directive], list[Cell]]] = {
    "code-cell": _code,
    "admonition": _admonition,
    "exercise": _exercise,
    "decoder": lambda _: [],  # it links into the site, and lives there
}


def _prose(lines: list[str]) -> Iterator[Cell]:
    """Start a cell at each heading, as Colab makes its contents and folds from cells."""
    text = "\n".join(lines)
    starts = [t.map[0] for t in _MARKDOWN.parse(text) if t.type == "heading_open" and t.map]
    for start, end in zip([0, *starts], [*starts, len(lines)], strict=True):
        if part := "\n".join(lines[start:end]).strip():
            yield markdown_cell(part)


def _folded(cell: Cell) -> Cell:
    """Fold a cell of a prediction's answer: its prose, or code that asserts the outcome."""
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        return markdown_cell(_details("Explanation: open it after running the cell above", source))
    if not re.search(r"\bassert |\bfails\(", source):
        return cell
    # Colab shows a form's title in place of its code, and JupyterLab a hidden cell's first line.
    hidden = {"cellView": "form", "jupyter": {"source_hidden": True}}
    return {**code_cell(f"# @title Run this to see the answer\n{source}"), "metadata": hidden}


def _fold_answers(cells: Iterable[Cell]) -> Iterator[Cell]:
    """As on the site, an answer runs from its prediction to the next heading."""
    in_answer = False
    for cell in cells:
        first = cell["source"][0] if cell["cell_type"] == "markdown" else ""
        if first.startswith(("#", "> **Predict")):
            in_answer = first.startswith(">")
            yield cell
        else:
            yield _folded(cell) if in_answer else cell


def _cells(text: str) -> Iterator[Cell]:
    lines, done = text.splitlines(), 0
    for token in _MARKDOWN.parse(text):
        opening = re.fullmatch(r"\{([\w-]+)\}\s*(.*)", token.info)
        if not (token.type == "fence" and token.level == 0 and opening and token.map):
            continue
        if opening[1] not in _HANDLERS:
            raise ValueError(f"the {{{opening[1]}}} directive has no form in a plain notebook")
        head = re.findall(r"\A(?::[\w-]+:.*\n)*", token.content)[0]
        options = dict(re.findall(r":([\w-]+):[ \t]*(.*)", head))
        yield from _prose(lines[done : token.map[0]])
        body = token.content[len(head) :].strip("\n")
        yield from _HANDLERS[opening[1]](Directive(opening[2], options, body))
        done = token.map[1]
    yield from _prose(lines[done:])


def _plain(cell: Cell, site: str) -> Cell:
    if cell["cell_type"] != "markdown":
        return cell

    def link(found: re.Match[str]) -> str:
        # With no address there is nowhere to link to.
        url = f"{site}chapters/{found[2]}.html{found[3] or ''}"
        return f"[{found[1]}]({url})" if site else f"*{found[1]}*"

    text = _CHAPTER_LINK.sub(link, "".join(cell["source"]))
    if site:
        text = _WHEEL_LINK.sub(f"[this link]({site}{WHEEL})", text)
        text = text.replace(f"pip install {WHEEL}", f"pip install {site}{WHEEL}")
    else:
        text = _WHEEL_LINK.sub("`pip wheel --no-deps .` in a clone of the repository", text)
    # Outside code, that is: `{name}` in backticks is no role.
    if left := _LEFTOVER.search(re.sub(r"(?<![}`])`[^`\n]+`", "", text)):
        raise ValueError(f"{left[0]!r} is MyST that a plain notebook cannot show")
    return {**cell, "source": text.splitlines(keepends=True)}


def convert(chapter: str, site: str = "") -> str:
    """Give the text of a chapter's notebook. `site` is the book's address, if it has one."""
    body = re.sub(r"\A---\n.*?\n---\n", "", chapter, flags=re.S)
    cells = [_plain(cell, site) for cell in _fold_answers(_cells(body))]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    python = "".join(map(TransformerManager().transform_cell, code))
    setup = install_cell(site and site + WHEEL, libraries(python))
    # After the title and its introduction, but before any code.
    at = int(bool(cells) and cells[0]["cell_type"] == "markdown")
    return dumps([*cells[:at], setup, *cells[at:]])


def has_code(chapter: Path) -> bool:
    return "```{code-cell}" in chapter.read_text(encoding="utf-8")


def generate(site: str = "") -> dict[str, str]:
    """Give the notebook of each chapter that has code, by file name."""
    notebooks = {}
    for path in sorted((ROOT / "chapters").glob("*.md")):
        if has_code(path):
            try:
                notebooks[f"{path.stem}.ipynb"] = convert(path.read_text(encoding="utf-8"), site)
            except ValueError as error:
                raise ValueError(f"chapters/{path.name}: {error}") from None
    return notebooks


def write(folder: Path, site: str = "") -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in generate(site).items():
        (folder / name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    try:
        write(ROOT / "notebooks")
    except ValueError as error:
        sys.exit(str(error))
