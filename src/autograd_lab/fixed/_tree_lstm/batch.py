"""Join trees into one forest, and split the results again."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autograd_lab.fixed._host import to_device, to_host

from .orders import Array, Integers, as_edges, as_integers, as_order, heights

_INDICES = ("adjacency_list", "node_order", "edge_order")


def batch_tree_input(batch: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Join trees into one forest, which a ``TreeLSTM`` evaluates in one call.

    It can be a ``DataLoader``'s ``collate_fn``. Unlike the function of this name in
    ``pytorch-tree-lstm``, it accepts no trees, works out missing orders, and refuses an edge
    that would reach into a neighbouring tree. The edges are checked on the CPU, so it is
    fastest to leave them there: only ``features`` has to be on the model's device.

    Args:
        batch: One dict for each tree or DAG. ``features`` is a tensor with one row for each
            node, and ``adjacency_list`` holds (parent, child) pairs, counted from that tree's
            own first node. ``node_order`` and ``edge_order`` are optional. Other keys are
            ignored.

    Returns:
        A dict of the tensors ``features``, ``node_order``, ``edge_order`` and
        ``adjacency_list`` for the forest, and the list ``tree_sizes``. The three index tensors
        are on the device of the first tree's ``adjacency_list``. With no trees, ``features``
        has shape ``[0, 0]``, which every ``TreeLSTM`` accepts.

    Raises:
        TypeError: A value has the wrong type.
        ValueError: A key is missing, a shape is wrong, or an index is out of range.
    """
    trees = list(batch)
    features = [_features(f"batch[{number}]", tree) for number, tree in enumerate(trees)]
    given = iter(to_host(tree.get(key) for tree in trees for key in _INDICES))
    edges = [np.empty((0, 2), dtype=np.int64)]
    node_orders, edge_orders = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
    offset = 0
    for number, rows in enumerate(features):
        if rows.shape[1:] != features[0].shape[1:]:
            raise ValueError(
                f"batch[{number}]['features'] has rows of shape {list(rows.shape[1:])}, "
                f"but those of batch[0] have shape {list(features[0].shape[1:])}"
            )
        tree_edges, node_order, edge_order = _indices(
            f"batch[{number}]", len(rows), *islice(given, 3)
        )
        edges.append(tree_edges + offset)
        node_orders.append(node_order)
        edge_orders.append(edge_order)
        offset += len(rows)

    first = trees[0]["adjacency_list"] if trees else None
    device = first.device if isinstance(first, Tensor) else "cpu"
    return {
        "features": torch.cat(features) if features else torch.empty(0, 0, device=device),
        "node_order": to_device(torch.from_numpy(np.concatenate(node_orders)), device),
        "edge_order": to_device(torch.from_numpy(np.concatenate(edge_orders)), device),
        "adjacency_list": to_device(torch.from_numpy(np.concatenate(edges)), device),
        "tree_sizes": [len(rows) for rows in features],
    }


def unbatch_tree_tensor(tensor: Tensor, tree_sizes: Integers) -> tuple[Tensor, ...]:
    """Split a tensor with one row for each node of a forest into one tensor for each tree.

    Args:
        tensor: ``[N, ...]``, such as the ``h`` of a ``TreeLSTM``.
        tree_sizes: Each tree's number of nodes, as ``batch_tree_input`` gives them.

    Returns:
        Views of ``tensor``. Clone one before you write to it.

    Raises:
        TypeError: The sizes are not integers.
        ValueError: A size is negative, or the sizes do not add up to N.
    """
    sizes = as_integers("tree_sizes", tree_sizes)
    if sizes.ndim != 1 or (sizes < 0).any():
        raise ValueError(f"tree_sizes must be a list of counts, not {sizes}")
    if sizes.sum() != len(tensor):
        raise ValueError(f"tree_sizes adds up to {sizes.sum()}, but tensor has {len(tensor)} rows")
    return tensor.split(sizes.tolist())


def _features(name: str, tree: Mapping[str, Any]) -> Tensor:
    if not isinstance(tree, Mapping):
        raise TypeError(f"{name} must be a dict, not {type(tree).__name__}")
    for key in "features", "adjacency_list":
        if key not in tree:
            raise ValueError(f"{name} has no {key!r}")
    features = tree["features"]
    if not isinstance(features, Tensor) or features.ndim == 0:
        raise TypeError(f"{name}['features'] must be a tensor with one row for each node")
    return features


def _indices(
    name: str, size: int, edges: Any, node_order: Any, edge_order: Any
) -> tuple[Array, Array, Array]:
    """One tree's edges, node order and edge order, checked or worked out."""
    edges = as_edges(f"{name}['adjacency_list']", edges, size)
    if node_order is None:
        node_order = heights(f"{name}['adjacency_list']", edges, size)
    else:
        node_order = as_order(f"{name}['node_order']", node_order, size, "node")
    if edge_order is None:
        edge_order = node_order[edges[:, 0]]
    else:
        edge_order = as_order(f"{name}['edge_order']", edge_order, len(edges), "edge")
    return edges, node_order, edge_order
