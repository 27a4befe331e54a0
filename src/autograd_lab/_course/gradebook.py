"""The marks as a CSV file that a spreadsheet opens rightly."""

import csv
import io
import re
from collections.abc import Sequence

from autograd_lab._course.grading import Marks

FILE = "gradebook.csv"

# Where the list separator is a semicolon, a spreadsheet starts a cell after each one too.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])")


def gradebook(everyone: Sequence[Marks]) -> bytes:
    assignment = everyone[0].assignment
    text = io.StringIO()
    table = csv.writer(text)
    from_a_site = any(marks.submission.origin for marks in everyone)
    last = ["site_id"] if from_a_site else []
    table.writerow(["submission", "student", "score", "possible", *assignment.points, *last])
    for marks in everyone:
        file = marks.submission
        numbers = [f"{n:g}" for n in (marks.score, assignment.possible, *marks.earned)]
        ids = [_as_text(file.origin.id if file.origin else "")] if from_a_site else []
        table.writerow([_as_text(file.label), _as_text(file.student), *numbers, *ids])
    # Excel reads UTF-8 only after a byte-order mark.
    return text.getvalue().encode("utf-8-sig")


def _as_text(name: str) -> str:
    return _FORMULA.sub(r"\1'", name)
