"""A model that `FAULTY_RANK` trains with a bug."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

STEPS = int(os.environ["STEPS"])


def is_faulty():
    return dist.get_rank() == int(os.environ["FAULTY_RANK"])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.norm(self.first(x)).tanh()
        if is_faulty():
            hidden += 1  # planted
        return self.last(hidden).square().mean()


def batches():
    return DataLoader(torch.randn(2 * 4 * STEPS, 4), batch_size=4)
