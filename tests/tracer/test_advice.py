"""Each kind of advice is given for its cause, and following it gives the right gradient.

A program takes a float64 vector `x` and whether to follow the advice, and runs its own backward.
Its reference is the same mathematics with no write at all, checked by finite differences.
"""

from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from autograd_lab import trace

CASES = {}


def case(cause, reference):
    return lambda program: CASES.setdefault(program.__name__, (cause, program, reference))


def twos():
    return torch.full((4,), 2.0, dtype=torch.float64)


def doubled(x):
    return (2 * x).sum()


def exponential(x):
    return x.exp().sum()


def squares(x):
    return x.square().sum()


@case("step", doubled)
def step(x, follow):
    weight = nn.Parameter(twos())
    optimizer = torch.optim.SGD([weight], lr=1)
    mine, theirs = (x * weight).sum(), (x * weight).square().sum()
    theirs.backward(inputs=[weight])
    if not follow:
        optimizer.step()
    mine.backward(inputs=[x])
    optimizer.step()


@case("weight", doubled)
def weight(x, follow):
    weight = nn.Parameter(twos())
    loss = (x * weight).sum()
    if not follow:
        weight.detach().clamp_(-1, 1)
    loss.backward()


@case("carried", lambda x: (2 * x).sum() + (3 * x).sum())
def carried(x, follow):
    weight, state = nn.Parameter(twos()), 0
    optimizer = torch.optim.SGD([weight], lr=1)
    for _ in range(2):
        state = state + x * weight
        state.sum().backward(retain_graph=not follow)
        weight.grad.fill_(-1)
        optimizer.step()
        state = state.detach() if follow else state


@case("history", lambda x: (2 * x).sum() + (x * x.detach()).sum())
def history(x, follow):
    mean = twos()
    loss = (x * mean).sum()
    if follow:
        mean = x.detach().clone()
    else:
        mean[:] = x
    (loss + (x * mean).sum()).backward()


def test_a_statistic_that_is_already_in_the_graph_is_not_sent_to_a_clone():
    x, var = start().requires_grad_(), torch.ones(2, 4, dtype=torch.float64)

    def update(features):
        var[0] = features.square() + 1

    with suppress(RuntimeError), trace() as t:
        update(x)
        loss = (x / var[0]).sum()
        update(2 * x)
        loss.backward()
    assert [finding._cause.name for finding in t.findings] == ["history"]


@case("counter", lambda x: x[0] + x[0] * x[1])
def counter(x, follow):
    row = [None, None] if follow else torch.zeros(2, dtype=x.dtype)
    row[0] = x[0]
    row[1] = row[0] * x[1]
    (torch.stack(row) if follow else row).sum().backward()


@case("buffer", lambda x: (5 * x).sum())
def buffer(x, follow):
    batch, loss = twos(), 0
    for value in (2, 3):
        batch = torch.full_like(batch, value) if follow else batch.fill_(value)
        loss = loss + (x * batch).sum()
    loss.backward()


@case("operator", lambda x: (x.exp() + x).sum())
def operator(x, follow):
    y = x.exp()
    if follow:
        y = y + x
    else:
        y += x
    y.sum().backward()


@case("flag", lambda x: x.tanh().relu().sum())
def flag(x, follow):
    F.relu(x.tanh(), inplace=not follow).sum().backward()


@case("assignment", lambda x: x[1:].exp().sum())
def assignment(x, follow):
    y = x.exp().clone() if follow else x.exp()
    y[0] = 0
    y.sum().backward()


@case("method", lambda x: 2 * exponential(x))
def method(x, follow):
    (x.exp().mul(2) if follow else x.exp().mul_(2)).sum().backward()


@case("alias", doubled)
def alias(x, follow):
    scale = twos()
    loss = (x * (scale.clone() if follow else scale)).sum()
    scale.data.zero_()
    loss.backward()


@case("foreign", doubled)
def foreign(x, follow):
    array = np.full(4, 2.0)
    loss = (x * (torch.tensor(array) if follow else torch.from_numpy(array))).sum()
    array += 1
    loss.backward()


@case("rebind", doubled)
def rebind(x, follow):
    scale = twos()
    loss = (x * (scale.clone() if follow else scale)).sum()
    scale.data = scale + 1
    loss.backward()


@case("statistics", lambda x: x.sum() / (1 + 1e-5) ** 0.5)
def statistics(x, follow):
    norm = nn.BatchNorm1d(1).double()
    loss = norm.eval()(x[:, None]).sum()
    if follow:
        loss.backward()
    norm.train()(9 * x.detach()[:, None])
    if not follow:
        loss.backward()


@case("hook", lambda x: (x.exp() + 1).sum())
def hook(x, follow):
    with torch.autograd.graph.save_on_cpu():
        y = x.exp()
    (y + 1 if follow else y.add_(1)).sum().backward()


@case("ctx", lambda x: (x.exp() + 1).sum())
def ctx(x, follow):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            if follow:
                ctx.save_for_backward(y)
            else:
                ctx.y = y.detach()
            return y

        @staticmethod
        def backward(ctx, grad):
            return grad * (ctx.saved_tensors[0] if follow else ctx.y)

    (Exp.apply(x) + 1 if follow else Exp.apply(x).add_(1)).sum().backward()


@case("checkpoint", doubled)
def checkpointed(x, follow):
    scale = twos()
    if follow:
        y = checkpoint(torch.mul, x, scale.clone(), use_reentrant=False)
    else:
        y = checkpoint(lambda h: h * scale, x, use_reentrant=False)
    scale += 1
    y.sum().backward()


@case("leaf", lambda x: squares(x + 1))
def leaf(x, follow):
    squares(x + 1 if follow else x.add_(1)).backward()


@case("leaf view", lambda x: squares(x[1:]))
def leaf_view(x, follow):
    y = x.clone() if follow else x
    y[:1].zero_()
    squares(y).backward()


@case("multiple views", lambda x: squares(2 * x[:2]))
def multiple_views(x, follow):
    first = (x * 1)[:2] if follow else (x * 1).chunk(2)[0]
    squares(first.mul_(2)).backward()


@case("no_grad view", lambda x: squares(x[:2] + x[2:]))
def no_grad_view(x, follow):
    y = x * 1
    with torch.set_grad_enabled(follow):
        part = y[:2]
    squares(part.add_(x[2:])).backward()


@case("function view", doubled)
def function_view(x, follow):
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone() if follow else x.view_as(x))
        backward = staticmethod(lambda ctx, grad: grad)

    Same.apply(x * 1).mul_(2).sum().backward()


@case("inference saved", doubled)
def inference_saved(x, follow):
    with torch.no_grad() if follow else torch.inference_mode():
        scale = twos()
    (x * scale).sum().backward()


@case("inference written", lambda x: (3 * x).sum())
def inference_written(x, follow):
    with torch.inference_mode():
        scale = twos()
    (x * (scale.clone() if follow else scale).add_(1)).sum().backward()


@case("expanded", lambda x: 2 * squares(x + 2))
def expanded(x, follow):
    squares((twos().repeat(2, 1) if follow else twos().expand(2, 4)).add_(x)).backward()


@case("overlap", lambda x: squares(x[1:] + x[:-1]))
def overlap(x, follow):
    y = x * 1
    squares(y[1:].add_(y[:-1].clone() if follow else y[:-1])).backward()


@case("out", exponential)
def out(x, follow):
    (torch.exp(x) if follow else torch.exp(x, out=twos())).sum().backward()


@case("parameter", doubled)
def parameter(x, follow):
    layer, name = nn.Linear(1, 1), "scaled" if follow else "weight"
    setattr(layer, name, 2 * x)
    getattr(layer, name).sum().backward()


@case("second backward", lambda x: exponential(x) + squares(x.exp()))
def second_backward(x, follow):
    y = x.exp()
    losses = [y.sum(), squares(y)]
    for loss in [sum(losses)] if follow else losses:
        loss.backward()


@case("second backward", exponential)
def second_backward_for_other_parameters(x, follow):
    other = twos().requires_grad_()
    y = x.exp() * other / 2
    if follow:
        y.sum().backward(inputs=[x], retain_graph=True)
        squares(y).backward(inputs=[other])
    else:
        y.sum().backward()
        squares(y).backward()


def start():
    return torch.tensor([0.7, -0.4, 1.1, 0.2], dtype=torch.float64)


@pytest.mark.parametrize("name", CASES)
def test_the_advice_fits_and_works(name):
    cause, program, reference = CASES[name]
    with suppress(RuntimeError, TypeError), trace() as broken:
        program(start().requires_grad_(), False)
    assert {finding._cause.name for finding in broken.findings} == {cause}
    assert "in the book" in " ".join(broken.report().split())

    x = start().requires_grad_()
    with trace() as mended:
        program(x, True)
    assert mended.findings == []
    if name == "history":  # it holds a statistic constant on purpose
        expected = 2 + start()
    else:
        nudges = 1e-6 * torch.eye(4, dtype=torch.float64)
        slopes = [reference(start() + h) - reference(start() - h) for h in nudges]
        expected = torch.stack(slopes) / 2e-6
    torch.testing.assert_close(x.grad, expected, atol=1e-7, rtol=1e-7)


def test_a_graph_cut_by_detach_gets_a_note_and_no_finding():
    encoder, head, target = nn.Linear(2, 2), nn.Linear(2, 1), nn.Linear(2, 1)
    with trace() as t:
        with torch.no_grad():
            wanted = target(torch.ones(2))
        (head(encoder(torch.ones(2)).detach()) - wanted).sum().backward()
    (note,) = t._result().notes
    assert t.findings == []
    assert "gradient: encoder.weight, encoder.bias. " in note
    assert "verdict" in note
