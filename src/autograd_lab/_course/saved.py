"""Read a notebook, however it was saved. Only the code is kept, and none of it is run."""

import ast
import json
import re
import unicodedata
from typing import Any

NAME = "student_name"

Cells = dict[int, str]  # the code cells' source, by their number among all cells

_NAMING = re.compile(rf"^[ \t]*{NAME}[ \t]*=(?!=)(.*)", re.M)
_LONGEST_NAME = 200
_CHECK = re.compile(r"""^[^#\n]*?\bcheck\(\s*(?:name\s*=\s*)?["']([a-z-]+-\d+)["']""", re.M)
_SEED = re.compile(r"(?:[^()]|\([^()]*\)){0,300}?\bseed\s*=\s*(-?\w+)")
_PASS = re.compile(r'(?:[" ]|\\n)([a-z-]{1,30}-\d+): passed')


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace").strip("\ufeff\x00\x1a \t\r\n")


def read_cells(text: str) -> Cells:
    """Raise ValueError, with the reason, if this is no notebook."""
    import nbformat

    if not text:
        raise ValueError("The file is empty.")
    if not text.startswith("{"):
        raise ValueError("The file is not a notebook. Hand in the .ipynb file itself.")
    try:
        notebook = nbformat.reader.reads(text, strict=False, object_hook=_fit_for_nbformat)
        return {
            number: re.sub(r"\r\n?", "\n", cell.get("source") or "").lstrip("\ufeff")
            for number, cell in enumerate(nbformat.convert(notebook, 4).cells, 1)
            if cell.get("cell_type") not in ("markdown", "raw", "heading", "html")
        }
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The notebook is damaged or cut short ({error.__cause__}).") from None
    except (nbformat.ValidationError, TypeError, AttributeError):
        raise ValueError("The file is JSON, but not a notebook.") from None


def _fit_for_nbformat(part: dict[str, Any]) -> dict[str, Any]:
    """Blank what nbformat requires and marking never reads, so that its loss costs nothing."""
    if isinstance(part.get("cells"), list):
        part["cells"] = [cell or {"cell_type": "raw", "metadata": {}} for cell in part["cells"]]
    return part | {"metadata": {}, "outputs": [], "nbformat": 3 if "worksheets" in part else 4}


def shown_passes(text: str) -> frozenset[str]:
    """Name the exercises that a notebook's saved outputs show as passed. This earns nothing."""
    return frozenset(_PASS.findall(text))


def checked_seeds(cells: Cells) -> dict[str, set[str]]:
    """Give the exercises that `check` is called for, each with the seeds as they are typed."""
    found: dict[str, set[str]] = {}
    for source in cells.values():
        for call in _CHECK.finditer(source):
            seed = _SEED.match(source, call.end())
            found.setdefault(call[1], set()).add(seed[1] if seed else "None")
    return found


def student_name(cells: Cells) -> str:
    """Give the last name that was filled in, even with its quotes gone wrong."""
    names = (_unquote(typed) for source in cells.values() for typed in _NAMING.findall(source))
    return next(filter(None, reversed(list(names))), "")


def _unquote(typed: str) -> str:
    typed = typed.strip()[: 10 * _LONGEST_NAME]
    try:
        name = ast.literal_eval(typed)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        name = None
    if not isinstance(name, str):
        name = "" if "input(" in typed else typed.partition("#")[0].strip(" \"'“”‘’")
    return one_line(name)[:_LONGEST_NAME]


def one_line(text: str) -> str:
    """Make a name fit to print: accents composed, and no control characters."""
    kept = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
    return unicodedata.normalize("NFC", " ".join("".join(kept).split()))
