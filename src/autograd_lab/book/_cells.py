"""Set-up and display for the chapters' cells."""

import inspect
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from typing import Any

import torch

from autograd_lab._render.markup import Table, style
from autograd_lab._support.display import show

INPLACE = "modified by an inplace operation"

_ERROR_BOX = (
    "background:var(--bad-bg);border-left:3px solid var(--bad);border-radius:4px;"
    "font:12.5px/1.5 var(--mono);overflow-wrap:anywhere;padding:8px 12px"
)


def setup(seed: int = 0) -> torch.device:
    """Seed torch, then print and return the device to use: `cuda` where there is one.

    Torch is held to one CPU thread. The book's models are too small to gain from more, and threads
    that wait for each other are many times slower when another program has a core.
    """
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
    print(f"torch {torch.__version__} on {name}")
    return device


@dataclass
class Failure:
    """The error that a `fails` block caught."""

    message: str = ""


@contextmanager
def fails(kind: type[Exception], containing: str) -> Iterator[Failure]:
    """Assert that the block raises `kind` with `containing` in its message, and show the message.

    Any other error passes through. The display leaves out the traceback and PyTorch's hint.
    """
    failure = Failure()
    try:
        yield failure
    except kind as error:
        if containing not in str(error):
            raise
        failure.message = str(error)
        name = type(error).__name__
        short = " ".join(failure.message.split(" Hint: ")[0].split())
        html = (
            f'{style()}<div class="agl agl-error"><div style="{_ERROR_BOX}">'
            f'<b style="color:var(--bad)">{escape(name)}:</b> {escape(short)}</div></div>'
        )
        show({"text/plain": textwrap.fill(f"{name}: {short}", 80), "text/html": html})
    else:
        raise AssertionError(f"expected {kind.__name__} ({containing!r}), but nothing was raised")


def show_source(*objects: Any) -> None:
    """Display the source of functions, methods or classes."""
    source = "\n\n".join(textwrap.dedent(inspect.getsource(each)) for each in objects)
    show({"text/plain": source, "text/markdown": f"````python\n{source}````"})


def table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    """Make a table to display. Each cell is shown as `str` gives it."""
    return Table(columns, rows)
