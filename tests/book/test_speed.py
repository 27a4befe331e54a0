import itertools
import math
from types import SimpleNamespace

import pytest
import torch

from autograd_lab.book import _plots, speed


def test_programs_take_turns_and_get_their_median(monkeypatch):
    now, calls = [0], []
    costs = {"a": iter([99, 1, 50, 2]), "b": itertools.repeat(7)}

    def program(name):
        calls.append((name, torch.get_num_threads()))
        now[0] += next(costs[name])
        return [torch.ones(2)]

    monkeypatch.setattr(speed, "_clock", lambda *_: lambda: now[0])
    with speed._threads(2):
        times = speed.race({"a": lambda: program("a"), "b": lambda: program("b")}, rounds=3)
        assert torch.get_num_threads() == 2
    assert times == {"a": 2, "b": 7}
    assert calls == [("a", 1), ("b", 1)] * 4


def test_a_program_far_shorter_than_a_tick_of_the_clock_is_measured(monkeypatch):
    now, tick = [0], 0.0156

    def program():
        now[0] += 1e-4
        return [torch.ones(2)]

    monkeypatch.setattr(speed, "_clock", lambda *_: lambda: now[0] // tick * tick)
    assert speed.race({"short": program})["short"] == pytest.approx(1e-4, rel=0.3)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_clock_counts_work_that_a_gpu_has_queued(monkeypatch, kind):
    now, queued = [0], [0]

    def program():
        queued[0] += 3
        return []

    def synchronize(*device):
        now[0], queued[0] = now[0] + queued[0], 0

    monkeypatch.setattr(speed, "_agreed_device", lambda _: torch.device(kind))
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(getattr(torch, kind), "synchronize", synchronize)
    assert speed.race({"queue": program}) == {"queue": 3}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda x: x.square() * 1.01, "disagree on result 0"),
        (lambda x: x * math.nan, "disagree on result 0"),
        (lambda x: x * x.detach(), "disagree on result 1"),
        (lambda x: x.square()[None], "different shapes"),
    ],
)
def test_forms_that_disagree_are_not_timed(other, message):
    def inputs(size):
        return [torch.randn(size, requires_grad=True)]

    with pytest.raises(AssertionError, match=message):
        speed.compare({"one": torch.square, "other": other}, inputs, [3], xlabel="size", alt="")


def test_a_step_gives_the_gradients_of_tensors_and_modules(device):
    layer = torch.nn.Linear(3, 2, device=device)
    x = torch.randn(4, 3, device=device, requires_grad=True)
    actual = speed.step(lambda layer, x, scale: layer(x) * scale, layer, x, 2)
    ((2 * layer(x)).square().sum() / 2).backward()
    torch.testing.assert_close(actual, [2 * layer(x), layer.weight.grad, layer.bias.grad, x.grad])


def test_the_comparison_is_plotted(monkeypatch):
    shown = []
    monkeypatch.setattr(_plots, "show", shown.append)
    forms = {"square": torch.square, "product": lambda x: x * x}
    speed.compare(
        forms, lambda n: [torch.randn(n, requires_grad=True)], [1, 2], xlabel="size", alt="Lines."
    )
    assert [bundle["text/plain"] for bundle in shown] == ["Lines."]
