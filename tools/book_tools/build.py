"""Build the book from nothing, and replace the site only if all went well."""

import os
import re
import shutil
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from jupyter_book.cli.main import build as jupyter_book_build
from nbclient import NotebookClient
from nbformat import NotebookNode

from book_tools import ROOT
from book_tools.execute import ONE_THREAD, PATIENCE, problem_in

_MOST_LINES = 15
_CODE_CELL = re.compile(r"^`{3,}\{code-cell\}", re.M)
_SPHINX_WARNING = re.compile(r"^.*\b(?:WARNING|ERROR|CRITICAL): .*", re.M)


def build(book: Path) -> str:
    """Write `_build/html` in `book`. If that fails, leave it as it was, and say what went wrong."""
    site, staging, log = (book / "_build" / name for name in ("html", "next", "book.log"))
    # An incremental build passes on its second try, whatever failed.
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    runs: list[list[NotebookNode]] = []

    def started(_: NotebookClient, cell: NotebookNode, cell_index: int) -> None:
        if cell_index == 0:
            runs.append([])
        if cell.cell_type == "code":
            runs[-1].append(cell)

    arguments = [str(book), "-W", "--keep-going", "--all", "--path-output", str(staging)]
    # MyST-NB has no setting for these options of nbclient, and its error names no cell.
    options = patch.multiple(NotebookClient, on_cell_start=started, **PATIENCE)
    # Jupyter Book's closing words would send the reader to the staging folder.
    no_banner = patch("jupyter_book.cli.main._message_box", return_value="")
    failure: BaseException | None = None
    with _stderr_to(log), options, no_banner:
        try:
            jupyter_book_build.main(arguments, standalone_mode=False)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            failure = error
    if failure is None:
        if site.exists():
            site.rename(staging / "previous")
        (staging / "_build" / "html").rename(site)
        shutil.rmtree(staging)
        return ""
    kept = f"{site} is as it was. " if site.exists() else ""
    reasons = _reasons(book, runs, failure, log.read_text(encoding="utf-8", errors="replace"))
    return "\n\n".join([f"The build failed. {kept}The details are in {log}.", *reasons])


@contextmanager
def _stderr_to(path: Path) -> Iterator[None]:
    """Move the descriptor itself, as the kernels write to it too."""
    terminal = os.dup(2)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(terminal, 2)
        os.close(terminal)


def _reasons(
    book: Path, runs: list[list[NotebookNode]], failure: BaseException, log: str
) -> list[str]:
    while failure.__cause__:
        failure = failure.__cause__
    reasons = [
        _describe(book, cells[:number], problem)
        for cells in runs
        for number, cell in enumerate(cells, 1)
        if (problem := problem_in(cell))
    ]
    cause = f"{type(failure).__name__}: {str(failure).strip()}"
    # A cell that ran out of time, or killed its kernel, has no output to show for it.
    if type(failure).__name__ in ("CellTimeoutError", "DeadKernelError"):
        reasons.append(_describe(book, runs[-1], cause.splitlines()[0]))
    warnings = [each for each in _SPHINX_WARNING.findall(log) if "[mystnb." not in each]
    return [*warnings, *reasons] or [_clip(cause)]


def _describe(book: Path, cells: list[NotebookNode], problem: str) -> str:
    """Name the last of `cells`, which are a chapter's code cells up to the one that failed."""
    where = f"cell {len(cells)}"
    for path in sorted((book / "chapters").glob("*.md")):
        text = path.read_text(encoding="utf-8")
        fences = list(_CODE_CELL.finditer(text))
        if len(fences) >= len(cells) and all(cell.source in text for cell in cells):
            line = text.count("\n", 0, fences[len(cells) - 1].start()) + 1
            where = f"chapters/{path.name}:{line}, {where}"
    source = textwrap.indent(_clip(cells[-1].source), "    ")
    return f"{source}\n\n{_clip(problem)}\n\nFailed: {where}"


def _clip(text: str) -> str:
    lines = text.strip("\n").splitlines()
    return "\n".join(lines[:_MOST_LINES] + ["…"] * (len(lines) > _MOST_LINES))


if __name__ == "__main__":
    os.environ.update(ONE_THREAD)
    if problems := build(ROOT):
        sys.exit(f"\n{problems}")
    print(f"The book is at {ROOT / '_build' / 'html' / 'index.html'}")
