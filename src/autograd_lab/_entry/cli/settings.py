"""What `autograd-lab run` was asked for. Every process of the run reads the same settings."""

import argparse
import re
from dataclasses import dataclass

from autograd_lab._entry.cli.destination import Destination
from autograd_lab._entry.cli.ranks import Rank


@dataclass(frozen=True)
class Stretch:
    """Some of a process's backward calls, counted from 1. Both ends are included."""

    first: int
    last: int | None

    @classmethod
    def parse(cls, text: str) -> "Stretch":
        if not (match := re.fullmatch(r"\s*([0-9]*)\s*:\s*([0-9]*)\s*", text)):
            raise argparse.ArgumentTypeError(f"{text!r} is not FROM:TO, such as 100:110 or 100:")
        first, last = max(int(match[1] or 1), 1), int(match[2]) if match[2] else None
        if last is not None and last < first:
            raise argparse.ArgumentTypeError(f"{text!r} is empty: TO must be at least {first}")
        return cls(first, last)

    def __contains__(self, number: int) -> bool:
        return self.first <= number and (self.last is None or number <= self.last)


@dataclass(frozen=True, kw_only=True)
class Settings:
    title: str
    options: str  # as they were typed, by which a program that restarts the command is known
    rank: Rank | None
    stderr: tuple[int, int] | None  # the command's own, by device and inode
    json: Destination | None
    html: Destination | None
    strict: bool
    eager: bool
    keep_going: bool
    stop_at_first: bool
    stretch: Stretch | None
