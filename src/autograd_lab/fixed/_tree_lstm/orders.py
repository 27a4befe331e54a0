"""Check a list of edges, and find an order in which children come before their parents."""

from collections.abc import Sequence
from operator import index
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from autograd_lab.fixed._host import to_numpy

Integers: TypeAlias = torch.Tensor | NDArray[np.integer[Any]] | Sequence[Any]
Array: TypeAlias = NDArray[np.int64]


def calculate_evaluation_orders(adjacency_list: Integers, tree_size: int) -> tuple[Array, Array]:
    """Say at which step each node and each edge of a tree, a forest or a DAG is evaluated.

    Takes time linear in nodes plus edges. Unlike the function of this name in
    ``pytorch-tree-lstm``, it accepts a single node, and raises on a cycle or a negative index.

    Args:
        adjacency_list: ``[E, 2]`` pairs of (parent, child) in any order, as a tensor, an array
            or a list.
        tree_size: The number of nodes, N.

    Returns:
        Two NumPy arrays. ``node_order``, ``[N]``, is each node's height, which is 0 for a leaf
        and otherwise one more than its tallest child. ``edge_order``, ``[E]``, is the height of
        each edge's parent.

    Raises:
        TypeError: An argument does not hold integers.
        ValueError: The shape is wrong, an index is out of range, or the edges form a cycle.
    """
    tree_size = as_count("tree_size", tree_size)
    edges = as_edges("adjacency_list", adjacency_list, tree_size)
    node_order = heights("adjacency_list", edges, tree_size)
    return node_order, node_order[edges[:, 0]]


def heights(name: str, edges: Array, size: int) -> Array:
    """Each node's height, by Kahn's algorithm: a node is ready once all its children are."""
    parents_of: list[list[int]] = [[] for _ in range(size)]
    waiting = [0] * size
    for parent, child in edges.tolist():
        parents_of[child].append(parent)
        waiting[parent] += 1

    height = [0] * size
    ready = [node for node in range(size) if not waiting[node]]
    for child in ready:  # grows as it is read, in order of height
        for parent in parents_of[child]:
            waiting[parent] -= 1
            if not waiting[parent]:
                height[parent] = height[child] + 1
                ready.append(parent)

    if len(ready) < size:
        raise ValueError(f"{name} has a cycle: {_describe_cycle(edges, waiting)}")
    return np.array(height, dtype=np.int64)


def _describe_cycle(edges: Array, waiting: list[int]) -> str:
    # Every waiting node has a waiting child, so a walk along them must come round.
    step = {parent: child for parent, child in edges.tolist() if waiting[child]}
    visited: dict[int, int] = {}
    node = min(step)
    while node not in visited:
        visited[node] = len(visited)
        node = step[node]
    cycle = [str(member) for member in list(visited)[visited[node] :]]
    if len(cycle) > 8:
        cycle[7:] = ["..."]
    return " -> ".join([*cycle, str(node)])


def as_count(name: str, value: int) -> int:
    try:
        count = index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


def as_integers(name: str, values: Integers) -> Array:
    if isinstance(values, torch.Tensor):
        # NumPy has no bfloat16, so floats are refused before they are converted.
        if values.is_floating_point() and values.numel():
            raise TypeError(f"{name} must hold integers, not {values.dtype}")
        values = to_numpy(values if values.numel() else values.long())
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must have rows of equal length") from None
    # An empty list has no integer type to give, so any type will do.
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def as_edges(name: str, values: Integers, size: int) -> Array:
    edges = as_integers(name, values)
    if edges.shape == (0,):
        edges = edges.reshape(0, 2)
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise ValueError(
            f"{name} must have shape [E, 2], one (parent, child) to a row, not {list(edges.shape)}"
        )
    outside = (edges < 0) | (edges >= size)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"{name} names node {edges[row, column]} in row {row}, "
            f"which is out of range for {size} nodes"
        )
    return edges


def as_order(name: str, values: Integers, length: int, item: str) -> Array:
    order = as_integers(name, values)
    if order.shape != (length,):
        raise ValueError(
            f"{name} must have shape [{length}], one entry for each {item}, not {list(order.shape)}"
        )
    return order


def check_node_order(node_order: Array, edges: Array) -> None:
    too_early = node_order[edges[:, 0]] <= node_order[edges[:, 1]]
    if too_early.any():
        heights("adjacency_list", edges, len(node_order))  # a cycle is the deeper cause
        parent, child = edges[too_early.argmax()]
        raise ValueError(
            f"node_order must put every child before its parent, but child {child} is at "
            f"step {node_order[child]} and its parent {parent} at step {node_order[parent]}; "
            "each row of adjacency_list is (parent, child)"
        )


def check_edge_order(edge_order: Array, node_order: Array, edges: Array) -> None:
    expected = node_order[edges[:, 0]]
    differs = edge_order != expected
    if differs.any():
        row = differs.argmax()
        raise ValueError(
            f"edge_order must be the node_order of each edge's parent, but entry {row} "
            f"is {edge_order[row]}, not {expected[row]}"
        )
