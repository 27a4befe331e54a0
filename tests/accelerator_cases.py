"""One call of each fix on the pretend accelerator, for the tests and for benchmarks/calls.py.

Each case takes a batch size, and returns the call, ready to be counted. Its inputs are all on the
device, and it includes backward where there is one.
"""

from functools import partial

import torch
from accelerator import DEVICE
from torch import nn

from autograd_lab import fixed

WORDS, STEPS, LEVELS = 20, 20, 5


def _randn(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def _backward(output):
    output.sum().backward()


def _fds(call, batch):
    fds = fixed.FDS.preset("sts-b", 8, device=DEVICE)
    features, labels = _randn(batch, 8), torch.linspace(0, 5, batch, device=DEVICE)
    # The first batch, and the first after an update, do work that the others do not.
    fds.smooth(features, labels, 1)
    fds.accumulate(features, labels)
    return partial(call, fds, features, labels)


def _parser(function, batch):
    scores, lengths = _randn(batch, WORDS, WORDS), torch.full((batch,), WORDS, device=DEVICE)
    return partial(function, scores, lengths)


def _chart(batch):
    start = _randn(batch, 8)

    def run():
        chart = fixed.Chart(batch, STEPS, 8, device=DEVICE)
        chart[:, 0] = start
        for step in range(1, STEPS):
            chart[:, step] = chart[:, step - 1]
        _backward(chart.tensor())

    return run


def _trees(batch):
    size = 2**LEVELS - 1
    edges = [((child - 1) // 2, child) for child in range(1, size)]
    indices = torch.tensor(edges), *fixed.calculate_evaluation_orders(edges, size)
    keys = "adjacency_list", "node_order", "edge_order"
    tree = {key: torch.as_tensor(each).to(DEVICE) for key, each in zip(keys, indices, strict=True)}
    return [tree | {"features": _randn(size, 8).detach()} for _ in range(batch)]


def _tree_lstm(batch, planned):
    model, given = fixed.TreeLSTM(8, 8, device=DEVICE), fixed.batch_tree_input(_trees(batch))
    size = sum(given.pop("tree_sizes"))
    if planned:
        plan = fixed.TreePlan(given["adjacency_list"], size)
        given = {"features": given["features"], "plan": plan}
    return lambda: _backward(model(**given)[0])


def _spectral_norm(batch):
    layer, x = fixed.spectral_norm(nn.Linear(8, 8, device=DEVICE)), _randn(batch, 8)
    return lambda: _backward(layer(x))


CASES = {
    "FDS.smooth": partial(_fds, lambda fds, *batch: _backward(fds.smooth(*batch, 1))),
    "FDS.accumulate": partial(_fds, fixed.FDS.accumulate),
    "FDS.commit": partial(_fds, lambda fds, *_: fds.commit(1)),
    "FDS.update_running_stats": partial(_fds, partial(fixed.FDS.update_running_stats, epoch=1)),
    "FDS.update_last_epoch_stats": partial(_fds, lambda fds, *_: fds.update_last_epoch_stats(1)),
    "inside": partial(_parser, lambda *given: _backward(fixed.inside(*given))),
    "span_marginals": partial(_parser, lambda *given: _backward(fixed.span_marginals(*given))),
    "best_tree": partial(_parser, fixed.best_tree),
    "Chart": _chart,
    "TreeLSTM, with edges": partial(_tree_lstm, planned=False),
    "TreeLSTM, with a plan": partial(_tree_lstm, planned=True),
    "batch_tree_input": lambda batch: partial(fixed.batch_tree_input, _trees(batch)),
    "spectral_norm": _spectral_norm,
}
