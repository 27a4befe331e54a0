"""Faults that no save shows: a shared gradient, and a checkpoint that does not repeat itself."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import CheckpointError, checkpoint

from autograd_lab import trace


def scaled(x, in_place):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, value):
            return value.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad.mul_(3) if in_place else grad * 3

    return Scale.apply(x)


def hooked(x, in_place):
    (y := x.sin()).register_hook(lambda grad: grad.mul_(3) if in_place else grad * 3)
    return y


def summed_first(x, edit):
    other = x.cos()
    return (other + edit(x.exp())) * other.exp()


GRAPHS = {
    "older branch": lambda x, edit: x.cos() + edit(x.exp()),
    "newer branch": lambda x, edit: edit(x.exp()) + x.cos(),
    "residual": lambda x, edit: (h := x.exp()) + edit(h.tanh()),
    "through views": lambda x, edit: x.cos().view(2, 2).flatten() + edit(x.view(2, 2)).view(4),
    "two sums": lambda x, edit: x.cos() + (x.tanh() + edit(x.exp())),
    "a leaf": lambda x, edit: x + edit(torch.ones_like(x, requires_grad=True)),
    "halves": lambda x, edit: torch.cat([x[:2].cos(), edit(x[2:])]),
    "a product": lambda x, edit: x.cos() * edit(x.exp()),
    "summed first": summed_first,
    "alone": lambda x, edit: edit(x.exp()) + 1,
}


@pytest.mark.parametrize("how", [scaled, hooked])
@pytest.mark.parametrize("graph", GRAPHS)
def test_an_edited_gradient_is_a_finding_exactly_if_the_result_is_wrong(graph, how):
    def gradient(in_place, tracing):
        x = torch.linspace(0.2, 1, 4, dtype=torch.float64).requires_grad_()
        with tracing:
            GRAPHS[graph](x, lambda h: how(h, in_place)).square().sum().backward()
        return x.grad

    true, plain = gradient(False, clean := trace()), gradient(True, nullcontext())
    t = trace()
    assert torch.equal(gradient(True, t), plain)
    assert clean.findings == []
    wrong = not torch.allclose(plain, true)
    assert {each._cause.name for each in t.findings} == ({"shared gradient"} if wrong else set())
    for finding in t.findings:
        assert " + " in finding.saved.expression
        assert finding.writes[0].place.expression == "grad.mul_(3)"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
        self.head, self.shift, self.mask, self.table = 0, 1.0, torch.ones(3), None
        self.activation, self.unused = torch.tanh, torch.ones(3)

    def forward(self, x):
        self.statistic = self.unused.mean()
        if self.table is None:  # only the first run makes it
            self.table = torch.arange(3.0).double().cos()
        return (
            self.activation((self.heads[self.head](x) + self.shift) * self.mask).sin() * self.table
        )


CHANGES = {
    "module": {"head": 1},
    "number": {"shift": 2.0},
    "tensor": {"mask": torch.tensor([1.0, 0.0, 1.0])},
    "function": {"activation": torch.sigmoid},
    "equal tensor": {"mask": torch.ones(3)},
    "statistic": {"unused": torch.zeros(3)},
    "nothing": {},
}


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_second_run_that_differs_is_a_finding_exactly_if_the_result_is_wrong(change, reentrant):
    def gradient(changes, tracing):
        torch.manual_seed(0)
        block, x = Block().double(), torch.ones(2, 3, dtype=torch.float64, requires_grad=True)
        block(x)
        with tracing:
            loss = checkpoint(block, x, use_reentrant=reentrant).sum()
            vars(block).update(changes)
            loss.backward()
        return x.grad

    wrong = not torch.allclose(gradient(CHANGES[change], t := trace()), gradient({}, nullcontext()))
    assert wrong == (change in ("module", "number", "tensor", "function"))
    unsure = reentrant and change == "function"
    assert [each._cause.name for each in t.findings] == ["rerun"] * (wrong and not unsure)
    packed = not reentrant and torch.__version__ < "2.10"  # its saves cannot be read there
    assert len(t._result().blind_spots) == unsure + packed
    assert all("self.activation(" in each.writes[0].code for each in t.findings)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_value_that_the_first_run_cached_is_no_finding(reentrant):
    with trace() as t:
        x = torch.ones(2, 3, dtype=torch.float64, requires_grad=True)
        checkpoint(Block().double(), x, use_reentrant=reentrant).sum().backward()
    assert t.findings == []


def test_a_checkpoint_error_gets_its_lines():
    history = []

    def region(x):
        history.append(x.detach())
        keys = torch.cat(history)
        return (x @ keys.T).sum()

    with pytest.raises(CheckpointError), trace() as t:
        checkpoint(region, torch.ones(2, 3, requires_grad=True), use_reentrant=False).backward()
    (finding,) = t.findings
    assert (finding.kind, finding.saved.expression) == ("refused", "x @ keys.T")
    assert finding.writes[0].place.expression == "torch.cat(history)"


@pytest.mark.parametrize("comes_back_as", [1.0, 2.0, None])
def test_a_weight_that_is_freed_until_backward(comes_back_as):
    x, weight = torch.ones(20, requires_grad=True), torch.ones(20, 20)
    with trace() as t:
        loss = (x @ weight).sum()
        weight.untyped_storage().resize_(0)
        if comes_back_as is None:
            with pytest.raises(RuntimeError, match="size 0"):
                weight.t()
        else:
            weight.untyped_storage().resize_(1600)
            weight.data.fill_(comes_back_as)
            loss.backward()
    kinds = {1.0: [], 2.0: ["silent"], None: ["refused"]}[comes_back_as]
    assert [each.kind for each in t.findings] == kinds
    assert kinds != ["refused"] or "resize_(0)" in t.findings[0].writes[0].code
