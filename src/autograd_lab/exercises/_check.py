"""`check()`: mark one answer, and show the feedback."""

from dataclasses import dataclass
from typing import Any

from autograd_lab._support.display import shell, show
from autograd_lab.exercises._catalogue import find
from autograd_lab.exercises._exercise import Device
from autograd_lab.exercises._result import Result


def _show(result: Result) -> None:
    show({"text/plain": repr(result), "text/html": result._repr_html_()})


@dataclass(frozen=True, repr=False)
class _Shown(Result):
    """A result that does not appear a second time as the value of the cell that showed it."""

    _cell: int | None = None

    def _ipython_display_(self) -> None:
        if shell().execution_count != self._cell:
            _show(self)


def check(
    name: str,
    answer: Any,
    *,
    seed: int | None = None,
    assignment: bool = False,
    device: Device = None,
) -> Result:
    """Mark your answer to one of the book's exercises, and show why it passes or fails.

    Args:
        name: the exercise, such as "chart-3".
        answer: your function or class, or for a predict or locate exercise your dict.
        seed: the variant that an assignment uses. Without it, the book's.
        assignment: only record the answer to a predict or locate exercise, and do not mark it.
        device: where your code runs. By default a GPU if there is one.

    The result is true if the answer passed, and has `status`, `message`, `effect` and `report`.
    A wrong answer never raises.
    """
    exercise = find(name, seed)
    if assignment and exercise.is_question:
        result = exercise.record(answer)
    else:
        result = exercise.judge_aloud(answer, device)
    _show(result)
    return _Shown(**vars(result), _cell=getattr(shell(), "execution_count", None))
