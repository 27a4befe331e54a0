"""What takes another way on torch before 2.10. These hold on every version: see `make compat`."""

import cProfile
import gc
import subprocess
import sys
import weakref
from contextlib import nullcontext

import pytest
import torch
from programs import traced
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from autograd_lab import saved_tensors, trace


def leaf():
    return torch.rand(3, requires_grad=True)


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b, c):
        ctx.save_for_backward(a, b, c)
        return a * b * c

    @staticmethod
    def backward(ctx, grad):
        a, b, c = ctx.saved_tensors
        return grad * b * c, grad * a * c, grad * a * b


def test_each_stale_tensor_of_a_list_is_found():
    def program():
        a, b, c = (leaf() + 1 for _ in range(3))
        y = Product.apply(a, b, c)
        a.add_(1)
        c.mul_(2).mul_(2)
        y.sum().backward()

    (finding,) = traced(program, raises=True).findings
    assert {each.place.code.strip() for each in finding.writes} == {
        "a.add_(1)",
        "c.mul_(2).mul_(2)",
    }
    assert (finding.count, finding.values) == (2, "changed")


def test_the_memory_that_a_save_has_left_does_not_pass_for_its_values():
    def program():
        u = torch.ones(3)
        old, loss = u.data, (leaf() * u).sum()
        u.data = 2 * old
        u.add_(1)
        loss.backward()

    (finding,) = traced(program, raises=True).findings
    assert finding.values == ("changed" if torch.__version__ >= "2.10" else "unknown")


@pytest.mark.parametrize("place", ["cpu", None])
def test_plain_indexing_is_seen_under_the_programs_own_mode_too(place):
    def program():
        rows = torch.tensor([0, 1])
        y = leaf()[rows]
        rows[0] = torch.tensor(2)
        y.sum().backward()

    def run():
        with torch.device(place) if place else nullcontext():
            program()

    (finding,) = traced(run, raises=True).findings
    assert finding.saved.code.strip() == "y = leaf()[rows]"
    assert [each.place.code.strip() for each in finding.writes] == ["rows[0] = torch.tensor(2)"]


def test_a_subclass_is_shown_the_indexing_that_it_knows():
    known, seen, before = torch.Tensor.__getitem__, [], dict(vars(torch.Tensor))

    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(2).as_subclass(Logged)
    with trace():
        x[0]
    assert seen == [known]
    assert dict(vars(torch.Tensor)) == before


def test_backward_frees_the_saves_of_a_graph_that_is_kept():
    with trace():
        a, b = leaf().exp(), leaf() + 1
        loss = Product.apply(a, b, b).sum()
        memories = [weakref.ref(each.untyped_storage()) for each in (a, b)]
        del a, b
        assert all(each() is not None for each in memories)
        loss.backward()
        if sys.version_info < (3, 11):
            gc.collect()  # `executing` leaves a frame in a cycle when it first reads a line
        assert [each() for each in memories] == [None, None]


def test_no_unpack_hook_runs_before_backward():
    unpacked = []

    def unpack(packed):
        unpacked.append(packed)
        return packed

    def forward():
        with saved_tensors_hooks(torch.Tensor.detach, unpack):
            y = Product.apply(leaf().sin(), leaf(), leaf())
        z = y.cos()
        z.grad_fn._raw_saved_self.register_hooks(torch.Tensor.detach, unpack)
        return checkpoint(lambda x: unpack(x).exp(), z, use_reentrant=False).sum()

    with trace():
        traced_loss = forward()
    plain_loss = forward()
    for loss in (traced_loss, plain_loss):
        saved_tensors(loss)
        cProfile.Profile().runcall(saved_tensors, loss)
    assert len(unpacked) == 2  # the checkpoint's own first runs
    traced_loss.backward()
    assert len(unpacked) > 2


@pytest.mark.parametrize("way", ["hooks", "checkpoint"])
def test_a_write_that_hooks_hide_is_found_or_noted(way):
    def spoil(x):
        y = x.exp()
        y += 1
        return y.sin()

    with trace() as t:
        if way == "hooks":
            with saved_tensors_hooks(torch.Tensor.detach, lambda packed: packed):
                y = spoil(leaf())
        else:
            y = checkpoint(spoil, leaf(), use_reentrant=False)
        y.sum().backward()
    assert t.findings or "could not see" in t.report()


def test_a_torch_that_is_too_old_is_named_at_once():
    program = "import torch; torch.__version__ = '2.2.2+cu121'; from autograd_lab import trace"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "needs torch 2.3 or later, and this is 2.2.2+cu121" in done.stderr
