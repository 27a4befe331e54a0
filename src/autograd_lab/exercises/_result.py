"""What a checker says of an answer."""

import re
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Literal

from autograd_lab._render.markup import style

Status = Literal["passed", "failed", "unanswered", "not attempted", "recorded"]
Effect = Literal[
    "malformed",  # not the sort of answer that was asked for
    "mistaken",  # a wrong prediction or line
    "error",  # any exception outside the in-place family
    "raises",
    "constant",
    "wrong value",
    "side effect",  # an input or a buffer is not left as it should be
    "keeps history",
    "missing gradient",
    "wrong gradient",
    "bypassed",
    "over budget",
]

_MARKS: dict[Status, tuple[str, str, str]] = {
    "passed": ("✓", "good", "good-bg"),
    "failed": ("✗", "bad", "bad-bg"),
    "unanswered": ("◐", "soft", "tint"),
    "not attempted": ("○", "soft", "tint"),
    "recorded": ("●", "write", "write-bg"),
}
_CODE = "background:none;border:0;color:inherit;font:12.5px/1.5 var(--mono)"


class Mistake(Exception):
    """Raised by a checker at the first property that an answer lacks."""

    def __init__(self, effect: Effect, message: str, report: str = "") -> None:
        super().__init__(message)
        self.effect, self.message, self.report = effect, message, report


class Unanswered(Mistake):
    """Some of a question's entries are still blank."""


@dataclass(frozen=True, repr=False)
class Result:
    """What `check` found. It is true if the answer passed.

    Attributes:
        name: the exercise.
        status: "passed", "failed", "not attempted", "unanswered" for a question that is only
            partly filled in, or in an assignment "recorded".
        message: which property failed, on what input and by how much.
        effect: for a failure, its sort, such as "missing gradient" or "over budget".
        report: the tracer's report, if it found anything.
    """

    name: str
    status: Status
    message: str
    effect: Effect | None = None
    report: str = ""

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(line, 80, break_on_hyphens=False) for line in self.message.split("\n")
        ]
        head = f"{self.name}: {self.status}"
        return "\n".join([head, *lines, "", self.report]).rstrip()

    def _repr_html_(self) -> str:
        mark, ink, ground = _MARKS[self.status]
        body = "".join(
            f'<div style="margin-top:4px">{_inline(line)}</div>'
            for line in self.message.split("\n")
        )
        if self.report:
            body += (
                f'<pre tabindex="0" style="{_CODE};background:var(--paper);margin:8px 0 2px;'
                f'overflow-x:auto;padding:8px;white-space:pre">{escape(self.report)}</pre>'
            )
        return (
            f'{style()}<div class="agl"><div style="background:var(--{ground});border-left:3px '
            f'solid var(--{ink});border-radius:4px;overflow-wrap:anywhere;padding:8px 12px">'
            f'<b style="color:var(--{ink})">{mark} {escape(self.name)}: {self.status}</b>'
            f"{body}</div></div>"
        )


def _inline(line: str) -> str:
    return re.sub("`([^`]+)`", rf'<code style="{_CODE};padding:0">\1</code>', escape(line))
