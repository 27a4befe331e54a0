"""Read leads.yml, and run each lead's program for its timeline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from autograd_lab import timeline, trace
from autograd_lab.book import INPLACE
from autograd_lab.book.scripts import Script

_START = "import torch\nfrom torch import nn\n\nx = torch.randn(2, 4, requires_grad=True)"


@dataclass(frozen=True)
class Listing:
    script: Script
    marked: list[int]  # line numbers, from 1


@dataclass(frozen=True)
class Lead:
    name: str
    title: str
    advice: str
    chapter: str
    program: str  # a diff, from the failing program to the fixed one
    clues: list[dict[str, Any]]

    def _listing(self, left_out: str, marks: str) -> Listing:
        start = [f"  {line}" for line in _START.splitlines()]
        lines = [line for line in start + self.program.splitlines() if line[:1] != left_out]
        source = "".join(f"{line[2:]}\n" for line in lines)
        marked = [number for number, line in enumerate(lines, 1) if line.startswith(tuple(marks))]
        return Listing(Script("train.py", source), marked)

    @property
    def failing(self) -> Listing:
        return self._listing(left_out="+", marks="-!")

    @property
    def fixed(self) -> Listing:
        return self._listing(left_out="-", marks="+")

    def reproduce(self) -> tuple[str, str]:
        """Run the failing program. Give PyTorch's message, and the HTML of the timeline."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            try:
                with trace() as traced:
                    self.failing.script.execute()
            except RuntimeError as error:
                if INPLACE not in str(error):
                    raise
                return str(error), timeline(traced, step=-1)._repr_html_()
        raise AssertionError(f"the program of the lead {self.name!r} raised nothing")


def read() -> list[Lead]:
    text = Path(__file__).with_name("leads.yml").read_text(encoding="utf-8")
    return [Lead(name, **fields) for name, fields in yaml.safe_load(text).items()]
