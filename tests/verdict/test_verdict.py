import random

import pytest
import torch
from torch import nn

from autograd_lab import verdict


def overwritten(x, reach):
    y = x.exp()
    reach(y).mul_(2)
    return y


def test_the_three_outcomes(device):
    x = torch.randn(3, device=device)
    assert verdict(torch.sin, x).outcome == "correct"
    raised = verdict(overwritten, x, lambda y: y)
    assert (raised.outcome, raised.error) == ("raises", None)
    assert "inplace" in raised.message
    assert verdict(overwritten, x, lambda y: y.detach()).outcome == "raises"
    assert verdict(lambda x: x * x.data, x).outcome == "wrong"


@pytest.mark.parametrize("size", [4, 5000])
def test_the_error_is_relative_to_the_true_gradient(size):
    result = verdict(lambda x: (x * x.detach()).sum(), torch.randn(size))
    assert result.error == pytest.approx(0.5)
    assert "50%" in str(result)


def test_one_wrong_element_in_a_large_tensor_is_caught():
    result = verdict(lambda x: x[1:].sum() + x[0].detach(), torch.randn(20_000))
    assert result.outcome == "wrong"


def test_a_small_wrong_gradient_is_not_hidden_by_a_large_right_one():
    result = verdict(lambda a, b: 1e4 * a.sum() + 0.01 * b.detach().sum(), *torch.randn(2, 3))
    assert result.outcome == "wrong"
    assert "inputs[1] gets none" in result.message


def test_errors_that_cancel_in_a_sum_are_caught():
    assert verdict(lambda x: x.softmax(0).detach(), torch.randn(4)).outcome == "wrong"


def test_a_gradient_that_is_truly_zero_is_correct():
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout())
    result = verdict(lambda net, x: net(x), net, torch.randn(16, 3))
    assert result.outcome == "correct"
    assert result.errors["inputs[0].0.bias"] == 0


def test_a_kink_beside_the_point_is_no_error():
    assert verdict(torch.relu, torch.tensor([3e-7, -1.0])).outcome == "correct"


def test_parameters_are_checked_by_name_and_frozen_ones_are_not(device):
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).to(device)
    net[1].bias.requires_grad_(False)
    result = verdict(lambda net, x: net[1](net[0](x).detach()), net, torch.randn(3, 2).to(device))
    assert result.outcome == "wrong"
    assert result.errors["inputs[0].0.weight"] == pytest.approx(1)
    assert result.errors["inputs[0].1.weight"] < 1e-6
    assert "inputs[0].1.bias" not in result.errors


def test_a_reference_replaces_finite_differences():
    def held(x):
        return x / x.detach().norm()

    x = torch.randn(3)
    assert verdict(held, x).outcome == "wrong"
    assert verdict(held, x, reference=lambda x: x / x.norm().item()).outcome == "correct"
    assert verdict(held, x, reference=lambda x: x / x.norm()).outcome == "wrong"
    assert "result" in verdict(held, x, reference=lambda x: held(x) + 1).message


def test_a_nan_gradient_is_wrong():
    result = verdict(lambda x: torch.where(x > 0, x.sqrt(), x), torch.tensor([-1.0, 2.0]))
    assert result.outcome == "wrong"


def test_the_callers_things_are_untouched():
    norm, x, outside = nn.BatchNorm1d(2), torch.randn(4, 2), torch.ones(2, requires_grad=True)
    before = x.clone(), torch.get_rng_state(), random.getstate()

    def fn(norm, x):
        return norm(x.mul_(2)) * torch.rand(2) * random.random() * outside

    assert verdict(fn, norm, x).outcome == "correct"
    assert torch.equal(x, before[0])
    assert torch.equal(torch.get_rng_state(), before[1])
    assert random.getstate() == before[2]
    assert (norm.weight.dtype, torch.get_default_dtype()) == (torch.float32, torch.float32)
    assert norm.num_batches_tracked == 0
    assert norm.weight.grad is None
    assert outside.grad is None


def test_inputs_may_nest_repeat_or_be_anything_else():
    x = torch.randn(3)

    def fn(batch, again, power):
        assert batch["x"] is again
        return {"y": batch["x"][batch["index"]] ** power, "n": 3}

    assert verdict(fn, {"x": x, "index": torch.tensor([2, 0])}, x, 2).outcome == "correct"


def test_a_modules_own_parameter_passed_beside_it_stays_its_own():
    layer = nn.Linear(2, 2)

    def fn(weight, layer):
        assert weight is layer.weight
        return layer(weight)

    assert verdict(fn, layer.weight, layer).outcome == "correct"
    assert (
        verdict(lambda layer, weight: fn(weight, layer), layer, layer.weight).outcome == "correct"
    )


def test_a_sibling_error_is_raises_and_any_other_propagates():
    assert verdict(lambda x: x.add_(1), torch.ones(2, requires_grad=True)).outcome == "raises"
    assert verdict(lambda x: x[1:].copy_(x[:-1]), torch.ones(3)).outcome == "raises"
    assert verdict(lambda x: torch.exp(x, out=torch.ones(2)), torch.ones(2)).outcome == "raises"
    with pytest.raises(RuntimeError, match="size"):
        verdict(lambda x: x + torch.ones(3), torch.ones(2))


@pytest.mark.parametrize(
    ("fn", "value", "error", "cause"),
    [
        (lambda x: None, torch.ones(2), TypeError, "NoneType"),
        (torch.abs, torch.ones(2, dtype=torch.cfloat), TypeError, "complex"),
        (torch.exp, torch.ones(2, dtype=torch.long), ValueError, "floating-point"),
        (torch.log, -torch.ones(2), ValueError, "not finite"),
    ],
)
def test_what_cannot_be_checked_is_refused(fn, value, error, cause):
    with pytest.raises(error, match=cause):
        verdict(fn, value)
