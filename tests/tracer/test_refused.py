"""The sibling errors, each traced to the line that caused it."""

import pytest
import torch
from programs import assert_pictured
from torch import nn

from autograd_lab import trace


def leaf():
    return torch.ones(4, requires_grad=True)


class Same(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)  # made by Same

    @staticmethod
    def backward(ctx, grad):
        return grad


def to_a_leaf():
    x = leaf()
    x += 1  # write


def to_a_view_of_a_leaf():
    part = leaf()[:2]  # origin
    part.zero_()  # write


def to_a_chunk():
    first, _ = (leaf() * 1).chunk(2)  # origin
    first *= 2  # write


def to_the_base_of_a_chunk():
    whole = leaf() * 1
    first, _ = whole.chunk(2)  # origin
    whole *= 2  # write
    first.exp()


def to_a_no_grad_view():
    whole = leaf() * 1
    with torch.no_grad():
        part = whole[:2]  # origin
    part += leaf()[:2]  # write


def to_a_functions_view():
    Same.apply(leaf() * 1).relu_()  # write


def to_an_expanded_tensor():
    rows = torch.zeros(4).expand(2, 4)  # origin
    rows += leaf()  # write


def to_an_inference_tensor():
    with torch.inference_mode():
        total = torch.zeros(4)  # origin
    total += 1  # write


def saving_an_inference_tensor():
    with torch.inference_mode():
        table = torch.ones(2, 4)  # origin
    leaf() * table[0]


def with_out():
    torch.exp(leaf(), out=torch.empty(4))  # write


def over_a_parameter():
    layer = nn.Linear(2, 2)
    layer.weight = layer.weight * 2  # write


def a_second_backward():
    shared = leaf().exp()
    shared.sum().backward(retain_graph=True)
    shared.mean().backward()  # origin
    shared.norm().backward()


@pytest.mark.parametrize(
    ("program", "marks"),
    [
        (to_a_leaf, ["write"]),
        (to_a_view_of_a_leaf, ["origin", "write"]),
        (to_a_chunk, ["origin", "write"]),
        (to_the_base_of_a_chunk, ["origin", "write"]),
        (to_a_no_grad_view, ["origin", "write"]),
        (to_a_functions_view, ["made by Same", "write"]),
        (to_an_expanded_tensor, ["origin", "write"]),
        (to_an_inference_tensor, ["origin", "write"]),
        (saving_an_inference_tensor, ["origin"]),
        (with_out, ["write"]),
        (over_a_parameter, ["write"]),
        (a_second_backward, ["origin"]),
    ],
)
def test_the_cause_is_named_and_the_error_is_unchanged(program, marks):
    with pytest.raises((RuntimeError, TypeError)) as plain:
        program()
    with pytest.raises(plain.type) as caught, trace() as t:
        program()
    assert str(caught.value) == str(plain.value)
    (finding,) = t.findings
    assert finding.kind == "refused"
    assert [write.code.partition("# ")[2] for write in finding.writes] == marks
    assert t.report() in caught.value.__notes__[0]
    assert "PyTorch refuses" in t.report()
    assert '"refused"' in t.to_json()
    if program not in (over_a_parameter, to_an_inference_tensor):  # these have no graph
        assert_pictured(t)


def test_a_refusal_that_the_program_catches_is_told_once():
    heard, t = [], trace()
    t._subscribe(heard.append)
    with t:
        for _ in range(3):
            with pytest.raises(RuntimeError):
                to_a_leaf()
    assert (len(heard), t.findings[0].count) == (1, 3)


def test_other_errors_are_no_finding():
    with pytest.raises(RuntimeError) as caught, trace() as t:
        leaf() @ torch.ones(3)
    assert t.findings == []
    assert not hasattr(caught.value, "__notes__")
