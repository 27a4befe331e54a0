"""A small autograd engine on NumPy, with PyTorch's rules for views and in-place writes.

Read it from top to bottom. To experiment, subclass `Tensor`: results keep the subclass.
The version check is `save` and `bump`. A new operation needs only `apply` or `write`.

Unlike PyTorch, it has only float64, indexes only by integers and slices, and never frees a graph.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from typing import Self

__all__ = ["Counter", "Node", "Tensor"]

_Array = NDArray[Any]
_Rule = Callable[[_Array], _Array]  # the result's gradient -> one input's gradient


@dataclass(eq=False)
class Counter:
    """Counts in-place writes. It is an object, so that tensors can share it."""

    version: int = 0


@dataclass(eq=False)
class Node:
    """A step of backward. Each edge holds an input's node, its shape and its rule."""

    name: str
    edges: list[tuple[Node, tuple[int, ...], _Rule]] = field(repr=False)
    leaf: Tensor | None = field(default=None, repr=False)
    number: int = field(default_factory=itertools.count().__next__, repr=False)


def _record(name: str, *inputs: tuple[Tensor, _Rule]) -> Node | None:
    # An input that needs no gradient gets no edge. Its rule goes, with its saves.
    edges = [(node, x.cells.shape, rule) for x, rule in inputs if (node := x.node)]
    return Node(name, edges) if edges else None


def _carry(grad: _Array, source: Tensor, target: Tensor) -> _Array:
    """Lay `grad` over the cells of `source`, and read it through `target`'s."""
    laid = np.zeros_like(source.storage)
    laid[source.cells] = grad
    return laid[target.cells]


def _sum_to(grad: _Array, shape: tuple[int, ...]) -> _Array:
    """Undo broadcasting: an element that was used several times gets the sum of its gradients."""
    total = np.zeros(shape)
    index, grad = np.broadcast_arrays(np.arange(total.size).reshape(shape), grad)
    np.add.at(total.reshape(-1), index, grad)
    return total


class Tensor:
    """A window on a flat `storage`. `cells` holds the position there of each element."""

    __array_ufunc__ = None  # so that `array * tensor` comes to us, not to NumPy

    def __init__(self, values: ArrayLike, requires_grad: bool = False) -> None:
        array = np.array(values, dtype=np.float64)
        self.storage = array.flatten()
        self.cells: _Array = np.arange(array.size).reshape(array.shape)
        self.counter = Counter()
        self.base: Tensor | None = None
        self.grad: _Array | None = None
        self._node = Node("AccumulateGrad", [], leaf=self) if requires_grad else None

    @property
    def values(self) -> _Array:
        """A copy of the numbers that the tensor's cells hold now."""
        return np.asarray(self.storage[self.cells])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.values.tolist()})"

    # The version check

    def bump(self) -> None:
        """Count one write."""
        self.counter.version += 1

    def save(self) -> Callable[[], _Array]:
        """Keep the tensor, not a copy. Backward calls the result to get the values."""
        expected = self.counter.version

        def unpack() -> _Array:
            if (now := self.counter.version) != expected:
                raise RuntimeError(
                    "a saved tensor has been modified by an inplace operation: "
                    f"it is at version {now}; expected version {expected}"
                )
            return self.values

        return unpack

    # Aliases: other windows on the same storage

    def detach(self) -> Self:
        """Share the storage and the counter, but not the history."""
        alias = copy.copy(self)
        alias.base = alias.grad = alias._node = None
        return alias

    @property
    def data(self) -> Self:
        """Share only the storage, so that the check misses writes through the result."""
        alias = self.detach()
        alias.counter = Counter()
        return alias

    def __getitem__(self, index: Any) -> Self:
        for part in index if isinstance(index, tuple) else (index,):
            if isinstance(part, bool) or not isinstance(part, int | np.integer | slice):
                raise TypeError(f"index with integers and slices, not {part!r}")
        view = self.detach()
        view.cells, view.base = np.asarray(self.cells[index]), self.base or self
        return view

    @property
    def node(self) -> Node | None:
        """Where this tensor's gradient goes, or None if it needs none."""
        if (base := self.base) is None:
            return self._node
        # Made afresh each time, so that a view follows whatever was written to its base.
        return _record("View", (base, lambda g: _carry(g, self, base)))

    # Operations that make a new tensor

    def apply(self, name: str, values: ArrayLike, *inputs: tuple[Tensor, _Rule]) -> Self:
        """Make a tensor of `values`. Each input comes with the rule for its gradient."""
        result = type(self)(values)
        result._node = _record(name, *inputs)
        return result

    def _tensor(self, other: Tensor | ArrayLike) -> Tensor:
        return other if isinstance(other, Tensor) else type(self)(other)

    def __add__(self, other: Tensor | ArrayLike) -> Self:
        other = self._tensor(other)
        total = self.values + other.values
        return self.apply("Add", total, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other: Tensor | ArrayLike) -> Self:
        other = self._tensor(other)
        a, b = self.save(), other.save()
        rules = (self, lambda g: g * b()), (other, lambda g: g * a())
        return self.apply("Mul", self.values * other.values, *rules)

    def sin(self) -> Self:
        x = self.save()
        return self.apply("Sin", np.sin(self.values), (self, lambda g: g * np.cos(x())))

    def exp(self) -> Self:
        result = self.apply("Exp", np.exp(self.values), (self, lambda g: g * y()))
        y = result.save()
        return result

    def sum(self) -> Self:
        return self.apply("Sum", self.values.sum(), (self, lambda g: g))

    def clone(self) -> Self:
        return self.apply("Clone", self.values, (self, lambda g: g))

    # Operations in place

    def write(self, values: ArrayLike, *inputs: tuple[Tensor, _Rule]) -> Self:
        """Like `apply`, but put `values` in this tensor's cells, and rebase."""
        base = self.base or self
        if base._node and base._node.leaf:
            what = "a leaf" if base is self else "a view of a leaf"
            raise RuntimeError(f"in-place operation on {what} that requires grad")
        self.storage[self.cells] = values
        self.bump()

        def written(rule: _Rule) -> _Rule:
            return lambda g: rule(_carry(g, base, self))

        # The written cells' gradient goes to the inputs, and the rest to the old base.
        kept = ~np.isin(base.cells, self.cells)
        routes = [(x, written(rule)) for x, rule in inputs]
        rest = base, lambda g: np.where(kept, g, 0)
        base._node = _record("CopySlices", rest, *routes)
        return self

    def copy_(self, other: Tensor | ArrayLike) -> Self:
        other = self._tensor(other)
        return self.write(other.values, (other, lambda g: g))

    def add_(self, other: Tensor | ArrayLike) -> Self:
        return self.copy_(self + other)

    def mul_(self, other: Tensor | ArrayLike) -> Self:
        # The gradient of `other` needs the old values, so PyTorch too saves a clone of them.
        return self.copy_(self.clone() * other)

    def relu_(self) -> Self:
        self.write(np.maximum(self.values, 0), (self, lambda g: g * (y() > 0)))
        y = self.save()  # after the write, so at the new version
        return self

    def __setitem__(self, index: Any, other: Tensor | ArrayLike) -> None:
        self[index].copy_(other)

    __radd__, __rmul__, __iadd__, __imul__ = __add__, __mul__, add_, mul_

    # Backward

    def backward(self) -> None:
        """Add this tensor's gradient to the `grad` of each leaf behind it."""
        if self.cells.size != 1:
            raise RuntimeError(f"backward needs one element, not {self.cells.size}")
        if (root := self.node) is None:
            raise RuntimeError("nothing behind this tensor requires grad")
        pending: dict[Node, _Array] = {root: np.ones(self.cells.shape)}
        while pending:
            # Inputs are older than results, so the newest node has all its gradient.
            node = max(pending, key=lambda node: node.number)
            grad = pending.pop(node)
            if leaf := node.leaf:
                leaf.grad = grad if leaf.grad is None else leaf.grad + grad
            for parent, shape, rule in node.edges:
                pending[parent] = pending.get(parent, 0) + _sum_to(rule(grad), shape)
