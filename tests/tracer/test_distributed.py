"""Writes that come from another rank, and the advice for them. Two gloo ranks, on loopback."""

import inspect
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from programs import INPLACE
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from autograd_lab import trace

pytestmark = pytest.mark.skipif(
    not dist.is_available() or sys.platform != "linux", reason="needs gloo on Linux"
)
RENAMED = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
# Before this, the sync of buffers moved their version counters, and backward raised.
SYNC_IS_SILENT = torch.__version__ >= (2, 12)
SYNC_OFF = {"forward_sync_buffers" if RENAMED else "broadcast_buffers": False}


class Rescale(nn.Module):
    def __init__(self, clone):
        super().__init__()
        self.clone, self.weight = clone, nn.Parameter(torch.ones((), dtype=torch.float64))
        self.register_buffer("size", torch.ones((), dtype=torch.float64))

    def forward(self, x):
        self.size = x.abs()
        return self.weight / (self.size.clone() if self.clone else self.size)


def two_forwards(rank, clone=False, raises=False, **options):
    with pytest.raises(RuntimeError, match=INPLACE) if raises else nullcontext(), trace() as t:
        model = DistributedDataParallel(Rescale(clone), **options)
        first = model(torch.tensor(1.0 + rank, dtype=torch.float64))
        second = model(torch.tensor(4.0, dtype=torch.float64))
        (first + second).backward()
    return t, model.module.weight.grad


def buffer_sync(rank):
    right = (1 / 1 + 1 / 2) / 2 + 1 / 4  # the mean over the ranks
    t, gradient = two_forwards(rank, raises=not SYNC_IS_SILENT)
    # Both ranks divide by rank 0's size, the second time that it is synced.
    assert gradient == (1 / 1 + 1 / 4 if SYNC_IS_SILENT else None) != right
    changed = [each for each in t.findings if each.values == "changed"]
    assert len(changed) == rank
    for finding in changed:
        assert "self.weight / " in finding.saved.code
        assert "second = " in finding.writes[0].code
        assert finding._cause.name == "sync"
    for advice in ({"clone": True}, SYNC_OFF):
        t, gradient = two_forwards(rank, **advice)
        assert (t.findings, gradient) == ([], right)


def collective(rank):
    for advice in (None, "backward first", "clone"):
        x = torch.ones((), dtype=torch.float64, requires_grad=True)
        scale = torch.tensor(2.0 + rank, dtype=torch.float64)
        with trace() as t:
            loss = x * scale
            if advice == "backward first":
                loss.backward()
            dist.all_reduce(scale.clone() if advice == "clone" else scale)
            if advice != "backward first":
                loss.backward()
        assert [each._cause.name for each in t.findings] == ([] if advice else ["uncounted"])
        assert x.grad == (2 + rank if advice else 2 + 3)


def as_rank(rank, folder, program):
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    program(rank)
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("program", [buffer_sync, collective])
def test_the_write_is_found_and_the_advice_works(program, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.start_processes(as_rank, (tmp_path, program), 2, start_method="fork")
