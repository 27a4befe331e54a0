"""Turn a list of edges into the indices that a Tree-LSTM needs, level by level."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from autograd_lab.fixed._host import to_device, to_host

from .orders import Array, Integers, as_count, as_edges, as_order, check_node_order, heights

_Layer = Callable[[Tensor], Tensor]


class Level(NamedTuple):
    """Nodes that are evaluated together. Indices count from the level's own first node."""

    iou: Tensor  # what the nodes' features add to the input gate, output gate and update
    f: Tensor  # and to the forget gates
    parents: Tensor  # for each edge that comes up into this level, the node that it reaches
    children: Tensor  # for each edge that goes up out of it, the node that it leaves
    readers: list[int]  # the later levels that those edges go to
    counts: list[int]  # how many go to each


class TreePlan:
    """The schedule of a tree, a forest or a DAG, worked out once and reused.

    ``model(features, plan=plan)`` skips the checks and the sorting that a ``TreeLSTM``
    otherwise does on each call, and never waits for the device. A plan depends only on the
    edges, so it serves any features and any model. It can be copied and pickled. Making one
    costs a pass over the edges and three sorts, however deep the graph is.

    Args:
        adjacency_list: ``[E, 2]`` pairs of (parent, child) in any order, as a tensor, an array
            or a list. A repeated edge counts its child again.
        tree_size: The number of nodes, N. For a batch, that of all its trees together.
        node_order: ``[N]``, the step at which to evaluate each node, if it is already known.
            Every child must come before its parents. By default, each node's height.
        device: Where to keep the indices. By default, with ``adjacency_list`` if that is a
            tensor, and otherwise on the CPU.

    Raises:
        TypeError: An argument does not hold integers.
        ValueError: A shape is wrong, an index is out of range, the edges form a cycle, or
            ``node_order`` does not put a child before its parent.
    """

    # Stored plans name this path, and `torch.serialization.safe_globals` compares paths.
    __module__ = "autograd_lab.fixed._tree_plan"

    def __init__(
        self,
        adjacency_list: Integers,
        tree_size: int,
        *,
        node_order: Integers | None = None,
        device: torch.device | str | int | None = None,
    ) -> None:
        if device is None:
            device = adjacency_list.device if isinstance(adjacency_list, Tensor) else "cpu"
        adjacency_list, node_order = to_host([adjacency_list, node_order])
        size = as_count("tree_size", tree_size)
        edges = as_edges("adjacency_list", adjacency_list, size)
        if node_order is None:
            level = heights("adjacency_list", edges, size)
        else:
            node_order = as_order("node_order", node_order, size, "node")
            check_node_order(node_order, edges)
            level = np.unique(node_order, return_inverse=True)[1]  # closes any gaps
        self._indices = _moved(torch.from_numpy(self._schedule(edges, level)), device)

    def _schedule(self, edges: Array, level: Array) -> Array:
        """Record how the work divides among levels, and return all the indices, end to end."""
        if len(edges):
            depth = int(level.max()) + 1
            routes = []
        else:
            # An empty level sends nothing to all the nodes. So every weight is still used and
            # gets a gradient, as DistributedDataParallel requires.
            depth, level = 2, np.ones_like(level)
            routes = [(1, 0)]

        sizes = np.bincount(level, minlength=depth)
        by_level = np.argsort(level, kind="stable")
        position = np.empty_like(by_level)
        position[by_level] = np.arange(len(level))
        within_level = position - (sizes.cumsum() - sizes)[level]

        # A route joins two levels. Both sorts are stable, so its edges arrive as they were sent.
        parent, child = edges.T
        route = level[child] * depth + level[parent]
        sent = np.argsort(route, kind="stable")
        received = sent[np.argsort(level[parent[sent]], kind="stable")]
        taken, first = np.unique(route[sent], return_index=True)
        routes += zip(taken.tolist(), np.diff(first, append=len(edges)).tolist(), strict=True)

        self._sizes: list[int] = sizes.tolist()
        self._incoming: list[int] = np.bincount(level[parent], minlength=depth).tolist()
        self._readers: list[list[int]] = [[] for _ in range(depth)]
        self._counts: list[list[int]] = [[] for _ in range(depth)]
        for key, count in routes:
            sender, reader = divmod(key, depth)
            self._readers[sender].append(reader)
            self._counts[sender].append(count)
        self._nodes, self._edges = len(level), len(edges)
        return np.concatenate(
            [by_level, position, within_level[parent[received]], within_level[child[sent]]]
        )

    @property
    def tree_size(self) -> int:
        """The number of nodes."""
        return self._nodes

    @property
    def device(self) -> torch.device:
        """Where the indices are."""
        return self._indices.device

    def to(self, device: torch.device | str | int) -> "TreePlan":
        """Return the same plan on ``device``, and leave this one where it is."""
        plan = copy.copy(self)
        plan._indices = _moved(self._indices, device)
        return plan

    def __repr__(self) -> str:
        levels = sum(size > 0 for size in self._sizes)
        return f"TreePlan(nodes={self._nodes}, edges={self._edges}, levels={levels})"

    def _levels(self, features: Tensor, iou: _Layer, f: _Layer) -> list[Level]:
        """Put ``features`` through both layers, and sort the rows into levels, leaves first."""
        by_level, _, parents, children = self._indices.split([self._nodes] * 2 + [self._edges] * 2)
        first, *sizes = self._sizes
        leaves, inner = features.index_select(0, by_level).split([first, sum(sizes)])
        # One large product is faster than one for each level. Leaves have nothing to forget.
        fields = zip(
            [iou(leaves), *iou(inner).split(sizes)],
            f(inner).split([0, *sizes]),
            parents.split(self._incoming),
            children.split([sum(counts) for counts in self._counts]),
            self._readers,
            self._counts,
            strict=True,
        )
        return [Level(*each) for each in fields]

    def _join(self, levels: list[Tensor]) -> Tensor:
        """Put one tensor for each level back into the caller's order of nodes."""
        return torch.cat(levels).index_select(0, self._indices[self._nodes : 2 * self._nodes])


def _moved(indices: Tensor, device: torch.device | str | int) -> Tensor:
    # Backward saves the indices, so a plan first made for evaluation must not hold an
    # inference tensor.
    with torch.inference_mode(False):
        return to_device(indices.clone() if indices.is_inference() else indices, device)
