"""A small use of each fix that has a state dict: how to build it, and what it computes."""

import torch
from torch import nn

from autograd_lab import fixed


def _smooth(fds, x):
    """Use the stored statistics, then update them and use them again."""
    labels = torch.arange(len(x)) % 4
    first = fds.smooth(x, labels, 2)
    fds.update_running_stats(x, labels, 2)
    fds.update_last_epoch_stats(3)
    return first + fds.smooth(x, labels, 3)


def _tree(model, x):
    edges = [((child - 1) // 2, child) for child in range(1, len(x))]
    return torch.cat(model(x, adjacency_list=edges))


def _both_modes(layer, x):
    return layer.eval()(x) + layer.train()(x)


MODELS = {
    "fds": (lambda: fixed.FDS(3, bucket_num=4, ks=3), _smooth),
    "fds-edges": (
        lambda: fixed.FDS(3, bucket_num=4, ks=3, momentum=None, edges=[-1, 0.5, 1.5, 2.5, 4]),
        _smooth,
    ),
    "tree-lstm": (lambda: fixed.TreeLSTM(3, 2), _tree),
    "spectral-norm": (lambda: fixed.spectral_norm(nn.Linear(3, 4)), _both_modes),
}


def train(model, x):
    """Move a new model's state away from what a fresh one has."""
    if isinstance(model, fixed.FDS):
        for epoch in range(2):
            model.update_running_stats(x * (epoch + 1) + epoch, torch.arange(len(x)) % 4, epoch)
            model.update_last_epoch_stats(epoch + 1)
    for parameter in model.parameters():
        nn.init.normal_(parameter)


def results(name, model, x):
    x = x.clone().requires_grad_()
    output = MODELS[name][1](model, x)
    (gradient,) = torch.autograd.grad(output.square().sum(), x)
    return {"output": output.detach(), "gradient": gradient}
