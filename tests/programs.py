"""Small programs that several test files trace."""

from functools import cache

import torch
from torch import nn

from autograd_lab import draw, timeline, trace

INPLACE = "modified by an inplace operation"


def traced(program, *args, raises):
    """Trace `program`, and check that it raises the in-place error exactly if it should."""
    error = None
    with trace() as t:
        try:
            program(*args)
        except RuntimeError as caught:
            if INPLACE not in str(caught):
                raise
            error = caught
    assert (error is not None) == raises
    return t


@cache
def _can_draw():
    return draw(torch.ones(1, requires_grad=True).exp())._repr_svg_() is not None


def assert_pictured(t):
    """Check that a trace can be stepped through, and drawn or, with no Graphviz, tabulated."""
    assert "agl-frame" in timeline(t)._repr_html_()
    assert ("<svg" if _can_draw() else "<table") in draw(t)._repr_html_()


def chart_loss(device="cpu"):
    layer = nn.Linear(1, 1, device=device)
    chart = torch.empty(10, 5, device=device)
    chart.fill_(0)
    chart[:, 0:1] = torch.randn(10, 1, device=device)
    chart[:, 1:2] = layer(chart[:, 0:1])
    chart[:, 3:4] = layer(chart[:, 1:2])
    return chart.norm()


def chart(device="cpu"):
    chart_loss(device).backward()


def through_data(device="cpu"):
    x = torch.randn(3, 4, device=device, requires_grad=True)
    y = x.sigmoid()
    y.data[1].mul_(2)
    y.sum().backward()


def recurrence(steps):
    rate = torch.tensor(1.0, requires_grad=True)
    history = torch.ones(steps + 1)
    for day in range(steps):
        history[day + 1] = rate * history[day]
    history.sum().backward()
