"""Cut a notebook that was exported as a `.py` file back into cells.

The file does not mark its cells, so each run of statements between blank lines becomes one. An
error in one then costs no more than it would have in the notebook.
"""

import re
from collections.abc import Iterator

from IPython.core.inputtransformer2 import TransformerManager

from autograd_lab._course.saved import NAME

_MOST_LINES, _MOST_CHARACTERS = 10_000, 1_000_000
_MOST_PIECES = 50  # in one statement

_BETWEEN = re.compile(r"(?<=\n\n)(?=(?:#.*\n+){0,50}(?!(?:else|elif|except|finally)\b)[^\s#])")
_MARKDOWN = re.compile(r'(?:#.*\n|\n)*"""')
# Colab writes this above a cell that holds a magic. It comments out a line magic, or for a cell
# magic the whole cell.
_NOTICE = "# Commented out IPython magic to ensure Python compatibility.\n"
_CELL_MAGIC = re.compile(r"\A((?:#(?: #.*)?\n)*)# %%(?:time|capture|prun)\b.*\n((?:#.*\n)*)")
_LINE_MAGIC = re.compile(r"^# (?=[ \t]*%(?!%))", re.M)


def script_cells(text: str) -> dict[int, str]:
    """Give cells whose lines keep their numbers in the file."""
    text = "".join(f"{line.rstrip()}\n" for line in re.split(r"\r\n?|\n", text))
    if text.count("\n") > _MOST_LINES or len(text) > _MOST_CHARACTERS:
        raise ValueError(f"The script is over {_MOST_LINES:,} lines or 1 MB. Hand in the notebook.")
    if "check(" not in text and NAME not in text:  # no export, and a zip may hold hundreds
        return {1: text}
    first, *rest = text.split(_NOTICE)
    pieces = _BETWEEN.split("\n".join([first, *map(_uncommented, rest)]))
    return dict(enumerate(_code([piece for piece in pieces if piece]), 1))


def _uncommented(text: str) -> str:
    if magic := _CELL_MAGIC.match(text):
        body = re.sub(r"(?m)^# ?", "", magic[2])
        return f"{magic[1]}\n{body}{text[magic.end() :]}"
    cell, *later = re.split(r'(?=\n\n""")', text, maxsplit=1)
    return "".join([_LINE_MAGIC.sub("", cell), *later])


def _code(pieces: list[str]) -> Iterator[str]:
    start = lines = 0
    while start < len(pieces):
        markdown = _markdown_length(pieces[start:])
        length = markdown or _statement_length(pieces[start : start + _MOST_PIECES])
        source = "".join(pieces[start : start + length])
        if not markdown:
            yield "\n" * lines + source
        start, lines = start + length, lines + source.count("\n")


def _markdown_length(pieces: list[str]) -> int:
    """Colab puts Markdown between triple quotes unescaped, so it may be no valid string."""
    if opening := _MARKDOWN.match(pieces[0]):
        for n, piece in enumerate([pieces[0][opening.end() :], *pieces[1:]], 1):
            if '"""' in piece:
                return n if piece.rstrip().endswith('"""') else 0
    return 0


def _statement_length(pieces: list[str]) -> int:
    """Count the pieces of the first statement: a string or a bracket may span a blank line."""
    for n in range(1, len(pieces) + 1):
        status, _ = TransformerManager().check_complete("".join(pieces[:n]) + "\n\n")
        if status != "incomplete":
            return n if status == "complete" else 1
    return 1
