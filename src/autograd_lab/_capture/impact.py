"""Measure what a silent write does to a gradient, without changing the run.

One of torch's own nodes is a pure function, so it can be called with the values that were saved and
with those that are there now.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from autograd_lab._capture.state import LiveSave, saved_tensor_of
from autograd_lab._capture.torch_api import nodes, saved, tensors
from autograd_lab._capture.torch_api.modes import unobserved

_MOST_BYTES = 16 << 20


@unobserved
def gradient_error(
    node: nodes.Node, saves: Sequence[LiveSave], gradients: Sequence[Any], wanted: set[nodes.Node]
) -> float | None:
    """Give the worst relative error in what `node` passes back, if it can be had."""
    if not saved.is_pure(node) or sum(save.event.nbytes for save in saves) > _MOST_BYTES:
        return None
    try:
        with ExitStack() as restore:
            for save in saves:
                tensor = saved_tensor_of(node, save)
                if tensor is None or save.snapshot is None or save.snapshot_index is not None:
                    return None
                restore.enter_context(tensors.restored(tensor, save.snapshot, save.storage()))
            right = [None if each is None else each.clone() for each in nodes.run(node, gradients)]
        edges = zip(node.next_functions, right, nodes.run(node, gradients), strict=True)
        errors = [
            math.inf if got is None else tensors.relative_change(want.to_dense(), got.to_dense())
            for (child, _), want, got in edges
            if child in wanted and want is not None
        ]
    except (RuntimeError, IndexError):  # the real call is about to tell of it
        return None
    return max(errors, default=0.0)
