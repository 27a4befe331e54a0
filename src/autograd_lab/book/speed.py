"""Time programs against each other, and plot how their cost grows."""

import math
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from autograd_lab.book._plots import COLOURS, LINES, figure

_Program = Callable[[], Sequence[Tensor]]

_TOLERANCE = 1e-3
_SECONDS_PER_TURN = 0.05


def race(
    programs: Mapping[str, _Program], *, rounds: int = 5, seconds: float = 0, threads: int = 1
) -> dict[str, float]:
    """Check that the programs return the same tensors, then give each one's median seconds.

    They take turns, for at least `rounds` rounds and `seconds` in all, so that a slow spell of
    the machine falls on all alike. A round runs each as often as it takes to be measurable.
    """
    with _threads(threads):
        clock = _clock(_agreed_device(programs), threads)
        timers = {name: timeit.Timer(program, timer=clock) for name, program in programs.items()}
        start = clock()
        first = {name: timer.autorange() for name, timer in timers.items()}
        times = {name: [total / calls] for name, (calls, total) in first.items()}
        done = 1
        while done < rounds or clock() - start < seconds:
            for name, timer in timers.items():
                calls = math.ceil(_SECONDS_PER_TURN / times[name][0])
                times[name].append(timer.timeit(calls) / calls)
            done += 1
    return {name: statistics.median(each) for name, each in times.items()}


def compare(
    forms: Mapping[str, Callable[..., Tensor]],
    inputs: Callable[[int], Sequence[Any]],
    sizes: Sequence[int],
    *,
    xlabel: str,
    alt: str,
) -> float:
    """Plot the time of a forward and a backward pass of each form, at each size.

    Each form is called on `inputs(size)`. First it must give the same output as the others, and
    the same gradient for each input that is a module or a tensor that requires one.

    Return the first form's speed-up over the last form, at the last size.
    """
    results = []
    for size in sizes:
        given = inputs(size)
        results.append(
            race({name: partial(step, form, *given) for name, form in forms.items()}, rounds=3)
        )
    with figure(alt=alt) as ax:
        for name, (colour, line) in zip(forms, cycle(LINES)):
            times = [1000 * result[name] for result in results]
            ax.plot(sizes, times, line, color=COLOURS[colour], label=name)
        ax.set(xlabel=xlabel, ylabel="forward and backward (ms)", xlim=(0, None), ylim=(0, None))
        ax.grid()
        ax.legend()
    seconds = list(results[-1].values())
    return seconds[-1] / seconds[0]


def step(form: Callable[..., Tensor], *inputs: Any) -> list[Tensor]:
    """Run forward and backward. Return the output, then the gradients of the inputs."""
    leaves: list[Tensor] = []
    for each in inputs:
        if isinstance(each, torch.nn.Module):
            leaves += each.parameters()
        elif isinstance(each, Tensor):
            leaves.append(each)
    output = form(*inputs)
    # This is backward from half the sum of squares, without the cost of computing that loss.
    value = output.detach()
    return [value, *torch.autograd.grad(output, [x for x in leaves if x.requires_grad], value)]


def _agreed_device(programs: Mapping[str, _Program]) -> torch.device:
    """Run each program once, which also warms it up, and compare it with the first."""
    (first, expected), *others = [(name, program()) for name, program in programs.items()]
    for name, actual in others:
        if [x.shape for x in actual] != [x.shape for x in expected]:
            raise AssertionError(f"{name!r} and {first!r} return different shapes")
        for place, (a, b) in enumerate(zip(actual, expected, strict=True)):
            if not (a - b).norm() <= _TOLERANCE * b.norm():
                raise AssertionError(f"{name!r} and {first!r} disagree on result {place}")
    return expected[0].device


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _clock(device: torch.device, threads: int) -> Callable[[], float]:
    if device.type == "cpu":
        # CPU time leaves out the wait for other programs, but on Windows it ticks every 15.6 ms.
        return time.process_time if threads == 1 and sys.platform != "win32" else time.perf_counter
    backend = getattr(torch, device.type)
    # A GPU is still at work when the call returns. MPS has one device, and takes no argument.
    which = () if device.type == "mps" else (device,)

    def when_finished() -> float:
        backend.synchronize(*which)
        return time.perf_counter()

    return when_finished
