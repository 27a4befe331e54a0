"""Grade a class: keep a few workers busy, and replace each that hangs or dies."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from multiprocessing.connection import wait
from typing import Any

from autograd_lab._course import CourseError
from autograd_lab._course.assignment import Assignment
from autograd_lab._course.saved import checked_seeds
from autograd_lab._course.submission import Submission
from autograd_lab._course.worker import OUT_OF_MEMORY, READY, Limits, rehearse, work
from autograd_lab.exercises._result import Result

# macOS has fork, but its system libraries do not survive it.
START = "fork" if sys.platform == "linux" else "spawn"

_TICK = 0.1
_SECONDS_TO_START = 600


@dataclass
class Marks:
    assignment: Assignment
    submission: Submission
    results: list[Result] = field(default_factory=list)

    @property
    def earned(self) -> list[float]:
        return [self.assignment.points[each.name] if each else 0 for each in self.results]

    @property
    def score(self) -> float:
        return sum(self.earned)

    @property
    def unmarked(self) -> list[str]:
        return list(self.assignment.points)[len(self.results) :]

    @cached_property
    def other_seeds(self) -> dict[str, set[str]]:
        """The exercises that the notebook checks, but only as other variants, with those seeds."""
        checked = checked_seeds(self.submission.cells)
        return {
            each.name: seeds
            for each in self.assignment.exercises
            if each.varies
            and str(each.seed) not in (seeds := checked.get(each.name, set()))
            # A seed that is held in a variable may well be the right one.
            and seeds
            and all(seed == "None" or not seed.isidentifier() for seed in seeds)
        }

    def add(self, result: Result) -> None:
        lines = [result.message]
        if not result and result.name in self.other_seeds:
            lines += ["Your `check` has another seed than this assignment. Is it the right file?"]
        elif not result and result.name in self.submission.passes:
            lines += ["Your notebook's saved output shows a pass. Ask your instructor to look."]
        self.results.append(replace(result, message="\n".join(lines)))

    def fail_next(self, reason: str) -> None:
        self.add(Result(self.unmarked[0], "failed", reason, "error"))


def grade(
    assignment: Assignment,
    submissions: Sequence[Submission],
    limits: Limits,
    jobs: int,
    progress: Callable[[int], None] = lambda done: None,
    start: str = START,
) -> list[Marks]:
    rehearse(assignment)
    everyone = [Marks(assignment, each) for each in submissions]
    for marks in everyone:
        while marks.submission.problem and marks.unmarked:
            marks.fail_next(marks.submission.problem)
    waiting = deque(marks for marks in everyone if marks.unmarked)
    workers: list[_Worker] = []
    try:
        while waiting or workers:
            progress(len(everyone) - len(waiting) - len(workers))
            while waiting and len(workers) < jobs:
                workers.append(_Worker(waiting.popleft(), limits, start))
            wait([worker.pipe for worker in workers], _TICK)
            for worker in [each for each in workers if not each.advance()]:
                workers.remove(worker)
                worker.close()
                if worker.marks.unmarked:
                    waiting.appendleft(worker.marks)
    finally:
        for worker in workers:
            worker.close()
    progress(len(everyone))
    return everyone


class _Worker:
    """A process that is marking the rest of one submission."""

    def __init__(self, marks: Marks, limits: Limits, start: str) -> None:
        self.marks, self._limits = marks, limits
        context: Any = multiprocessing.get_context(start)
        self.pipe, theirs = context.Pipe(duplex=False)
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        todo = Assignment(dict.fromkeys(marks.unmarked, 0), marks.assignment.seed)
        arguments = theirs, marks.submission.cells, todo, limits, self._folder.name, start == "fork"
        self._process = context.Process(target=work, args=arguments)
        self._process.start()
        theirs.close()
        self._deadline = time.monotonic() + _SECONDS_TO_START
        self._at_rest: int | None = None  # its memory when it became ready

    def advance(self) -> bool:
        """Take in what has happened, and say whether to wait for more."""
        alive = self._process.is_alive()  # asked first, so that no last result is missed
        for message in self._messages():
            self._deadline = time.monotonic() + self._limits.patience
            if message == READY:
                self._at_rest = _memory(self._process.pid)
            elif message == OUT_OF_MEMORY:
                return self._give_up(self._too_big)
            else:
                self.marks.add(Result(**json.loads(message)))
            if not self.marks.unmarked:
                return False
        if not alive:
            return self._give_up(self._cause_of_death())
        if time.monotonic() > self._deadline:
            return self._give_up(f"It ran out of time: no result in {self._limits.patience:g} s.")
        if self._at_rest and _memory(self._process.pid) - self._at_rest > self._limits.megabytes:
            return self._give_up(self._too_big)
        return True

    def close(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._process.close()
        self.pipe.close()
        self._folder.cleanup()

    def _messages(self) -> Iterator[bytes]:
        with suppress(EOFError, OSError):
            while self.pipe.poll():
                yield self.pipe.recv_bytes()

    @property
    def _too_big(self) -> str:
        return f"It ran out of memory: the limit is {self._limits.megabytes} MB."

    def _cause_of_death(self) -> str:
        status = self._process.exitcode
        if sys.platform != "win32" and status == -signal.SIGPROF:
            limit = f"{self._limits.seconds:g} s"
            return f"It ran out of time: the limit is {limit}. Is there an endless loop?"
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"It crashed Python ({how})."

    def _give_up(self, reason: str) -> bool:
        if self._at_rest is None:  # no student's code has run yet
            raise CourseError(f"a grading process could not start. {reason}")
        self.marks.fail_next(reason)
        return False


def _memory(pid: int) -> int:
    """Give a process's megabytes, or 0. Only Linux can enforce a limit without this."""
    try:
        import psutil
    except ImportError:
        return 0
    try:
        return psutil.Process(pid).memory_info().rss >> 20
    except psutil.Error:
        return 0
