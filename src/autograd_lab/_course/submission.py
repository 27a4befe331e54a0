"""One file that was handed in."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from autograd_lab._course.saved import Cells, student_name
from autograd_lab._course.sites import Origin

_HANDOUT = re.compile(r"(copy.of.)?student( ?\(\d\))?", re.I)


@dataclass(frozen=True, eq=False)
class Submission:
    label: str  # its path among the submissions
    cells: Cells = field(default_factory=dict)
    problem: str = ""  # why it could not be read
    is_script: bool = False
    passes: frozenset[str] = frozenset()  # the exercises that its saved outputs show as passed
    first_line: str = ""  # of a file that is no notebook, as a site's receipt names the student
    origin: Origin | None = None

    @property
    def student(self) -> str:
        if name := student_name(self.cells) or (self.origin and self.origin.name):
            return name
        path = PurePosixPath(self.label)
        as_handed_out = _HANDOUT.fullmatch(path.stem) and path.parent.name
        return path.parent.name.removesuffix(".zip") if as_handed_out else path.stem
