"""The likeliest edit for a finding, in the user's own names. It has not been run."""

import linecache
import shlex
import sys
from dataclasses import dataclass
from functools import lru_cache

from autograd_lab._edits.catalogue import likeliest_edit
from autograd_lab._edits.display import hunks
from autograd_lab._edits.fault import Fault
from autograd_lab._edits.source import Source
from autograd_lab._records import Finding
from autograd_lab._support.display import file_label
from autograd_lab._support.files import is_users_file


@dataclass(frozen=True)
class Suggestion:
    label: str
    meaning: str
    diff: tuple[str, ...]
    is_choice: bool  # it may change what the program computes, and then has no proof


def suggest(finding: Finding) -> Suggestion | None:
    try:
        edit = likeliest_edit(fault := Fault(finding, _read))
    except Exception:  # a rule that trips over unusual code must not cost the user the report
        return None
    if edit is None:
        return None
    rows = []
    for source, text in edit.texts().items():
        found = hunks(source.text, text, context=0)
        # One line for one needs no more. A new or a moved line needs its neighbours.
        if any({row[0] for row in each} != {"-", "+"} for _, each in found):
            found = hunks(source.text, text, context=1)
        for line, each in found:
            rows += [f"{file_label(source.path)}:{line}", *each]
    return Suggestion(edit.label, edit.meaning, tuple(rows), bool(edit.meaning) or fault.is_hidden)


def proving_command() -> str | None:
    """Give the `fix` command for the running program, unless that is a notebook or a test run."""
    main = sys.modules.get("__main__")
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if not file or not is_users_file(file):
        return None
    program = f"-m {spec.name}" if spec and spec.name != "__main__" else shlex.quote(sys.argv[0])
    # Reports get shared, and arguments may hold secrets.
    return f"autograd-lab fix {program}" + " ARGS" * (len(sys.argv) > 1)


def _read(file: str) -> Source | None:
    return _parse(file, "".join(linecache.getlines(file))) if is_users_file(file) else None


@lru_cache(maxsize=32)
def _parse(file: str, text: str) -> Source | None:
    try:
        return Source(file, text)
    except (SyntaxError, ValueError):
        return None
