"""What a rule is, and what it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from autograd_lab._edits.fault import Fault
from autograd_lab._edits.source import Change, Source


@dataclass(frozen=True)
class Edit:
    label: str  # an order, such as "make a new tensor for `hidden`"
    changes: Sequence[Change]
    # What the program then means, for an edit that may be offered though it changes the numbers.
    meaning: str = ""
    # False if the source alone gives reason to doubt it. It is then tried, but never only advised.
    is_likely: bool = True
    # True if the write no longer reaches a tensor that, by the source, other code may go on to use.
    has_bystander: bool = False

    def texts(self) -> dict[Source, str]:
        """Give the new text of each file that it changes."""
        sources = dict.fromkeys(change.source for change in self.changes)
        return {s: s.edited(each for each in self.changes if each.source is s) for s in sources}


# A rule's docstring ends with its example, which a test runs.
Rule = Callable[[Fault], Iterator[Edit]]
