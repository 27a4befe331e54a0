"""A report's help is the likeliest edit, in the user's own names."""

import runpy
from contextlib import suppress

import pytest
from programs import INPLACE

from autograd_lab import trace
from autograd_lab._diagnose.advice import advise

SHARE = """
def change(p):
    {inner}

share = torch.randn(3, 3, requires_grad=True).softmax(1)
{write}
share.square().sum().backward()
"""


def traced(project, source):
    project.write(source)
    with suppress(RuntimeError), trace() as t:
        runpy.run_path(str(project.path / "train.py"))
    return t


def added(t):
    return [line[4:].strip() for line in advise(t.findings[0]).split("\n") if line[:3] == "  +"]


@pytest.mark.parametrize(
    ("write", "inner", "line"),
    [
        ("share *= 1 + 1", "pass", "share = share * (1 + 1)"),
        ("share.mul_(2)", "pass", "share = share.mul(2)"),
        # These have no out-of-place form.
        ("share.fill_diagonal_(0)", "pass", "share = share.clone()"),
        ("share.copy_(share * 2)", "pass", "share = share.clone()"),
        # A rebinding would not reach the caller, or the view's base.
        ("change(share)", "p *= 2", ".softmax(1).clone()"),
        ("row = share[0]\nrow *= 2", "pass", ".softmax(1).clone()"),
        ("share = change(share)", "p *= 2; return p", "p = p * 2; return p"),
        ("share.data[share < 0.3] = 0", "pass", "share = share.masked_fill(share < 0.3, 0)"),
    ],
)
def test_the_edit_in_the_help(project, write, inner, line):
    (new,) = added(traced(project, SHARE.format(write=write, inner=inner)))
    assert new.endswith(line)


def test_the_report_shows_the_diff_and_says_that_it_is_not_proved(project):
    t = traced(project, SHARE.format(write="share += 1", inner="pass"))
    assert "- share += 1\n          + share = share + 1\n" in t.report()
    assert "Not yet proved" in t.report()
    assert "share = share + 1" in t.to_json()


def test_the_help_promises_no_proof_for_a_write_that_hides_from_autograd(project):
    t = traced(project, SHARE.format(write="share.data[share < 0.3] = 0", inner="pass"))
    assert "Not proved. In a script, `autograd-lab fix` compares the options." in t.report()


def test_only_the_first_ten_findings_cost_an_edit(project):
    faults = "y = x.exp()\ny.add_(1)\nloss = loss + y.sum()\n" * 12
    source = f"x, loss = torch.ones(2, requires_grad=True), 0\n{faults}loss.backward()"
    t = traced(project, source)
    assert len(t.findings) == 12
    for told in t.report(), t.to_json(), project.command("run", "train.py").stderr:
        assert told.count("y = y.add(1)") == 10


def test_the_help_does_not_detach_what_a_loop_of_updates_shares(project):
    source = """
        actors = [nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)) for _ in range(3)]
        joint = torch.cat([actor(torch.randn(4, 2)) for actor in actors], dim=1)
        for actor in actors:
            joint.sum().backward(retain_graph=True)
            torch.optim.SGD(actor.parameters(), lr=0.1).step()
        """
    assert "detach" not in advise(traced(project, source).findings[0])


def test_with_no_source_the_help_is_general():
    code = (
        "import torch\ny = torch.ones(2, requires_grad=True).exp()\ny.add_(1)\ny.sum().backward()"
    )
    with pytest.raises(RuntimeError, match=INPLACE), trace() as t:
        exec(code, {})
    assert advise(t.findings[0]).startswith(t.findings[0]._cause.advice)


def test_the_help_names_the_command_that_proves_it(project):
    project.write(SHARE.format(write="share += 1", inner="pass"))
    assert "To prove it: autograd-lab fix train.py\n" in project.command("run", "train.py").stderr
