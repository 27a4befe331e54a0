"""With keep_going, backward gives the gradient of the same program with no write at all."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from autograd_lab._api.trace import Trace


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, on_ctx):
        ctx.x = x if on_ctx else None
        ctx.save_for_backward(*[] if on_ctx else [x])
        return x**3

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors or [ctx.x]
        return 3 * x**2 * grad, None


def packed(h, scale):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
        return (h * scale).sin()


def in_place_on_a_view(h, scale):
    out = h.clone()
    out[:2].mul_(scale[:2])
    return out


SAVES = {
    "node": lambda h, scale: (h * scale).sin(),
    "expanded": lambda h, scale: h * scale[:1].expand(3),
    "view": in_place_on_a_view,
    "function": lambda h, scale: Cube.apply(h, False),
    "ctx": lambda h, scale: Cube.apply(h, True),
    "hook": packed,
    "checkpoint": lambda h, s: checkpoint(lambda v: (v * s).sin() * s, h, use_reentrant=False),
    "reentrant": lambda h, s: checkpoint(lambda v: (v * s).sin() * s, h, use_reentrant=True),
}
WRITES = {
    "counted": lambda tensor: tensor.detach().mul_(3),
    "data": lambda tensor: tensor.data.mul_(3),
    "numpy": lambda tensor: tensor.detach().numpy().__imul__(3),
}


def run(save, write, tracing):
    x = torch.tensor([0.3, -1.2, 0.7], dtype=torch.float64, requires_grad=True)
    with tracing:
        h, scale = x + 1, torch.tensor([2.0, 0.5, -1.0], dtype=torch.float64)
        loss = save(h, scale).sum()
        write(h), write(scale)
        loss.backward()
    return x.grad, (h.tolist(), h._version, scale.tolist(), scale._version)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("save", SAVES)
def test_the_gradient_is_the_true_one_and_the_writes_stay(save, write):
    true, (h, _, scale, _) = run(SAVES[save], lambda _: None, nullcontext())
    gradient, after = run(SAVES[save], WRITES[write], t := Trace(keep_going=True))
    assert torch.equal(gradient, true)
    version = int(write == "counted")
    assert after == ([3 * each for each in h], version, [3 * each for each in scale], version)
    assert t.findings
    assert [note[:20] for note in t._result().notes] == ["this run was altered"]


def test_every_fault_is_listed_in_one_run():
    x = torch.ones(2, dtype=torch.float64, requires_grad=True)
    weight = torch.ones(2, dtype=torch.float64)
    with Trace(keep_going=True) as t:
        x.exp().add_(1).sum().backward()
        x.tanh().mul_(2).sum().backward()
        loss = (x * weight).sum()
        weight.data = 5 * weight
        loss.backward()
    assert [each.kind for each in t.findings] == ["stale", "stale", "silent"]
    torch.testing.assert_close(x.grad, x.exp() + 2 * (1 - x.tanh() ** 2) + 1)


def test_a_call_that_overwrites_its_own_operand():
    x = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    with Trace(keep_going=True) as t:
        h = x + 0
        h *= h
        h.sum().backward()
    assert (x.grad.tolist(), t.findings[0].values) == ([1, 4], "changed")


def test_a_second_derivative_follows_the_history_from_before_the_write():
    x = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    with Trace(keep_going=True):
        h = 2 * x
        y = h.sin()
        h.mul_(7)
        (first,) = torch.autograd.grad(y, x, create_graph=True)
        (second,) = torch.autograd.grad(first, x)
    torch.testing.assert_close(second, -4 * (2 * x).sin())


def test_a_write_that_was_not_seen_still_raises():
    with Trace(keep_going=True):
        y = torch.ones(2, requires_grad=True).exp()
    y += 1
    with pytest.raises(RuntimeError, match="is at version 1; expected version 0"):
        y.sum().backward()


def test_a_correct_run_is_not_called_altered():
    with Trace(keep_going=True) as t:
        torch.ones(2, requires_grad=True).exp().sum().backward()
    assert (t.findings, t._result().notes) == ([], [])
