"""Attach text to an error, so that it is shown once with the traceback, wherever that is shown."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autograd_lab._support.display import shell

_HEADING = "autograd_lab traced this:"


def _our_note(error: BaseException) -> str:
    return next((each for each in getattr(error, "__notes__", ()) if each.startswith(_HEADING)), "")


def _noted(error: BaseException | None) -> BaseException | None:
    """Find the error that has our note: this one, or one that led to it."""
    seen = set()
    while error is not None and id(error) not in seen:
        if _our_note(error):
            return error
        seen.add(id(error))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return None


def attach(error: BaseException, report: str) -> None:
    """Add the report as a note, unless an inner trace has added its own."""
    if _our_note(error):
        return
    vars(error).setdefault("__notes__", []).append(f"{_HEADING}\n\n{report}")
    ipython = shell()
    if ipython and _show_dropped_notes not in ipython.events.callbacks["post_run_cell"]:
        ipython.events.register("post_run_cell", _show_dropped_notes)
    if sys.version_info < (3, 11):
        for module in (sys, threading):
            if not isinstance(module.excepthook, _ExceptHook):
                module.excepthook = _ExceptHook(module.excepthook)


@dataclass
class _ExceptHook:
    """Shows the note of an uncaught error, which Python 3.10 leaves out."""

    original: Callable[..., object]

    def __call__(self, *args: Any) -> None:
        error = _noted(args[1] if len(args) == 3 else args[0].exc_value)
        if error is None:
            self.original(*args)
            return
        # Some hooks do show notes, such as the one that `import exceptiongroup` installs.
        notes, note = vars(error)["__notes__"], _our_note(error)
        notes.remove(note)
        try:
            self.original(*args)
        finally:
            notes.append(note)
        print(note, file=sys.stderr)


def _show_dropped_notes(cell: Any) -> None:
    """Print the note of a cell's error, or of one that led to it, if this IPython leaves it out."""
    error = _noted(getattr(cell, "error_in_exec", None))
    if error is not None and not _shows_notes():
        print(_our_note(error))


def _shows_notes() -> bool:
    """Ask IPython's formatter. The answer depends on its version, on Python's and on `%xmode`."""
    probe = RuntimeError()
    vars(probe)["__notes__"] = [_HEADING]
    return _HEADING in "".join(
        shell().InteractiveTB.structured_traceback(RuntimeError, probe, None)
    )
