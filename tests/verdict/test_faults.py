"""Faults that a simpler check would call correct."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from autograd_lab import verdict

MASK = torch.tensor([True, False, True, True])
SCALE = nn.Parameter(torch.tensor([2.0, 3.0, 4.0]))
Pair = namedtuple("Pair", "a b")


@dataclass
class Batch:
    a: torch.Tensor
    b: torch.Tensor


@pytest.mark.parametrize("large", [-1e9, torch.finfo(torch.float32).min, -torch.inf])
def test_a_large_output_hides_nothing(large):
    def right(x):
        return x.masked_fill(MASK, large)

    x = torch.randn(4)
    for reference in (None, right):
        assert verdict(right, x, reference=reference).outcome == "correct"
        cut = verdict(lambda x: right(x.detach()), x, reference=reference)
        assert (cut.outcome, cut.error) == ("wrong", pytest.approx(1))
    assert verdict(lambda x: right(x + 1), x, reference=right).outcome == "wrong"


def test_a_large_term_of_a_sum_hides_nothing():
    x = torch.randn(4)
    assert verdict(lambda x: x.detach().masked_fill(MASK, -1e9).sum(), x).outcome == "wrong"
    assert verdict(lambda x: x.masked_fill(MASK, -1e9).sum(), x).outcome == "correct"
    result = verdict(lambda x: x.detach().sum() + 1e30, x)
    assert result.outcome == "unsure"
    assert "reference=" in result.message


def test_a_small_slope_of_a_large_input_is_measured():
    assert verdict(lambda x: x.detach().log(), torch.tensor([1e12])).outcome == "wrong"


def test_a_large_slope_hides_no_small_one_in_the_same_tensor():
    assert verdict(lambda x: 1e6 * x[0] + x[1].detach(), torch.randn(2)).outcome == "wrong"


@pytest.mark.parametrize(
    ("reach", "outcome"),
    [
        (lambda p: p.float(), "raises"),
        (lambda p: p.to(torch.float32), "raises"),
        (lambda p: p.float().data, "wrong"),
        (lambda p: p.double(), "correct"),
        (lambda p: p.half().float(), "correct"),
    ],
)
def test_a_cast_copies_only_where_it_does_in_the_real_dtype(reach, outcome):
    def fn(x):
        p = x.softmax(-1)
        reach(p)[0] = 0
        return p

    assert verdict(fn, torch.randn(3)).outcome == outcome


@pytest.mark.parametrize("view", [lambda x: x[:2], lambda x: x.view(2, 2).T, torch.Tensor.detach])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_inputs_that_are_views_of_each_other_stay_so(view, requires_grad):
    def fn(a, b, reach):
        y = a.sin()
        reach(b).mul_(2)
        return y

    x = torch.randn(4, requires_grad=requires_grad)
    assert verdict(fn, x, view(x), lambda b: b).outcome == "raises"
    assert verdict(fn, x, view(x), lambda b: b.data).outcome == "wrong"
    assert verdict(fn, x, view(x), torch.clone).outcome == "correct"
    assert verdict(lambda a, b: a.sum() * b, x, view(x)).outcome == "correct"


def test_an_input_keeps_its_strides():
    assert verdict(lambda x: x.add_(1), torch.randn(1).expand(3)).outcome == "raises"
    assert verdict(torch.sin, torch.randn(1).expand(3)).outcome == "correct"


def _spoil(x, weight):
    h = x.clone()
    y = h * weight
    h.data.mul_(2)  # only the weight's gradient reads h
    return y


class _Holder:
    def __init__(self, weight):
        self.weight = weight

    def run(self, x):
        return _spoil(x, self.weight)


def _through_a_global(x):
    return _spoil(x, SCALE)


def _closure(weight):
    return lambda x: _spoil(x, weight)


@pytest.mark.parametrize(
    ("fn", "name"),
    [
        (_closure(SCALE), "weight"),
        (lambda x: _through_a_global(x), "SCALE"),
        (partial(_spoil, weight=SCALE), "fn.keywords['weight']"),
        (_Holder(SCALE).run, "fn.__self__.weight"),
        (lambda x, w=SCALE: _spoil(x, w), "<lambda>.__defaults__[0]"),
        (lambda x: x * SCALE.detach(), "SCALE"),
    ],
)
def test_a_parameter_that_is_closed_over_is_checked(fn, name):
    original = SCALE
    result = verdict(fn, torch.randn(3))
    assert result.outcome == "wrong"
    assert result.errors[name] == pytest.approx(1)
    assert SCALE is original
    assert (SCALE.grad, SCALE.dtype, SCALE._version) == (None, torch.float32, 0)


def test_a_reference_checks_the_parameters_that_both_close_over():
    x = torch.randn(3)
    assert verdict(_through_a_global, x, reference=lambda x: x * SCALE).outcome == "wrong"
    twin = nn.Parameter(SCALE.detach().clone())
    result = verdict(lambda x: x * SCALE, x, reference=lambda x: x * twin)
    assert result.outcome == "correct"
    assert "Not checked" in result.message


def test_a_parameter_that_cannot_be_found_is_left_alone_and_said_to_be():
    class Settings:
        weight = nn.Parameter(torch.ones(3))

    result = verdict(lambda x: x * Settings.weight, torch.randn(3))
    assert "pass them as inputs" in result.message
    assert Settings.weight.grad is None


@pytest.mark.parametrize("kind", [Pair, Batch, OrderedDict, SimpleNamespace])
def test_any_container_is_checked_and_left_untouched(kind):
    def fields(batch):
        return batch.values() if kind is OrderedDict else (batch.a, batch.b)

    def fn(x, batch, cut):
        a, b = fields(batch)
        return x * a.mul_(2) * cut(b)

    batch = kind(a=torch.ones(2), b=torch.ones(2))
    assert verdict(fn, torch.randn(2), batch, torch.detach).outcome == "wrong"
    assert verdict(fn, torch.randn(2), batch, torch.clone).outcome == "correct"
    assert [each.tolist() for each in fields(batch)] == [[1, 1], [1, 1]]


def test_a_dataclass_of_results_is_checked():
    assert verdict(lambda x: Batch(x.sin(), x.detach()), torch.randn(2)).outcome == "wrong"


class Recurrent(nn.Module):
    def __init__(self, keep):
        super().__init__()
        self.cell, self.keep, self.hidden = nn.GRUCell(2, 2), keep, None

    def forward(self, x):
        hidden = self.cell(x, self.hidden)
        self.hidden = self.keep(hidden)
        return hidden


@pytest.mark.parametrize(
    "call",
    [
        lambda model, x: verdict(model, x),
        lambda model, x: verdict(lambda m, x: m(x), model, x),
        lambda model, x: verdict(lambda x: model(x), x),
    ],
)
def test_a_module_that_keeps_a_graph_raises_on_its_second_call(call):
    model, x = Recurrent(lambda h: h), torch.randn(3, 2)
    result = call(model, x)
    assert result.outcome == "raises"
    assert "second call" in result.message
    assert model.hidden is None
    assert call(Recurrent(torch.detach), x).outcome == "correct"


def test_a_fault_shows_at_a_kink():
    x = torch.tensor([0.0, 0.0])
    assert verdict(lambda x: x.relu() + x.detach(), x).outcome == "wrong"


def test_a_fault_shows_beside_a_padding_row():
    layer, tokens = nn.Embedding(3, 2, padding_idx=0), torch.tensor([0, 2])
    assert verdict(lambda m: m(tokens) * m(tokens).data.exp(), layer).outcome == "wrong"


def test_a_fault_shows_inside_a_reentrant_checkpoint():
    def fn(x):
        return checkpoint(lambda x: x * x.data, x, use_reentrant=True)

    assert verdict(fn, torch.randn(3)).outcome == "wrong"


def test_a_gradient_that_overflows_only_in_float32_is_wrong():
    def softplus(x):
        return torch.where(x > 20, x, x.exp().log1p())

    result = verdict(softplus, torch.tensor([100.0, 1.0]))
    assert result.outcome == "wrong"
    assert "float64" in result.message


def test_a_custom_backward_is_not_taken_for_no_grad():
    class Forgetful(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return None

    assert verdict(lambda x: x + Forgetful.apply(x), torch.randn(2)).outcome == "wrong"
