"""Run a program on real torch, watch its tensors, and judge it by finite differences."""

import math
from dataclasses import dataclass, replace
from functools import cache
from types import CodeType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from autograd_lab._capture.graphs import kept_by, live_graph
from autograd_lab._capture.torch_api.tensors import version_of
from autograd_lab._records import Graph
from autograd_lab.book._playground.programs import Program

Scope = dict[str, Any]
Gradients = dict[str, tuple[float, ...]]

_STEP = 1e-6
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class State:
    """A tensor or an array, at one moment. An array has no version."""

    values: tuple[float, ...]
    version: int | None
    address: int


@dataclass(frozen=True)
class Case:
    """What one program did.

    Attributes:
        program: the choices (`operation`, `target`, `route`, `write`), and the `code` they make.
        outcome: "raises", "correct" or "wrong".
        error: the norm of the gradient's error over that of the true gradient; None if it raises.
        message: PyTorch's error, if there is one.
    """

    program: Program
    saved: dict[str, str]  # the variable in each slot of the operation's node
    before: dict[str, State]  # a, y and t, just before the write
    after: dict[str, State]
    link: Literal["same", "view", "alias", "copy"]  # what t is to the target
    rebound: bool  # the write gave the name t to a new object
    recorded: bool  # the write gave y a new node
    graph: Graph
    message: str
    refused: bool  # it was the write that raised, not backward
    got: Gradients
    want: Gradients
    want_unwritten: Gradients  # the true gradient, were the write left out

    @property
    def error(self) -> float | None:
        return None if self.message else distance(self.got, self.want)

    @property
    def outcome(self) -> Literal["raises", "correct", "wrong"]:
        return "raises" if self.message else "correct" if agree(self.got, self.want) else "wrong"

    def changed(self, name: str) -> bool:
        return self.before[name].values != self.after[name].values

    def bumped(self, name: str) -> bool:
        return self.before[name].version != self.after[name].version


def distance(got: Gradients, want: Gradients) -> float:
    flat_got, flat_want = (sum((each[name] for name in want), ()) for each in (got, want))
    return math.dist(flat_got, flat_want) / math.hypot(*flat_want)


def agree(got: Gradients, want: Gradients) -> bool:
    return distance(got, want) < _TOLERANCE


@cache
def _compiled(source: str) -> CodeType:
    return compile(source, "<playground>", "exec")


def _execute(scope: Scope, *statements: str) -> Scope:
    exec(_compiled("\n".join(statements)), scope)
    return scope


def _leaves(scope: Scope) -> Scope:
    return {name: scope[name] for name in "xw" if name in scope}


@cache
def _slopes(given: str, *forward: str) -> Gradients:
    """Take central differences of the loss. No tensor needs a gradient, so autograd has no part."""
    start = _execute({}, given)
    leaves = {name: leaf.detach() for name, leaf in _leaves(start).items()}

    def slope(name: str, direction: Tensor) -> float:
        ahead, behind = (
            _execute({**start, **leaves, name: leaves[name] + step * direction}, *forward)["loss"]
            for step in (_STEP, -_STEP)
        )
        return float(ahead - behind) / (2 * _STEP)

    return {
        name: tuple(slope(name, each) for each in torch.eye(len(leaf), dtype=leaf.dtype))
        for name, leaf in leaves.items()
    }


def _state(held: Any) -> State:
    if isinstance(held, np.ndarray):
        return State(tuple(held.tolist()), None, held.ctypes.data)
    return State(tuple(held.tolist()), version_of(held), held.data_ptr())


def _link(reached: Any, target: Tensor) -> Literal["same", "view", "alias", "copy"]:
    if reached is target:
        return "same"
    if _state(reached).address != target.data_ptr():
        return "copy"
    # An alias has the same memory, but no place in the graph.
    return "view" if isinstance(reached, Tensor) and reached.requires_grad else "alias"


def _attempt(scope: Scope, statement: str) -> str:
    """Give the in-place error that the statement raises, if any."""
    try:
        _execute(scope, statement)
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
        return str(error).split(" Hint: ")[0]
    return ""


def _graph(scope: Scope, saved: dict[str, str]) -> Graph:
    """Copy the graph as far as it got, calling the operation's saves by their variables."""
    names = {id(leaf): name for name, leaf in _leaves(scope).items()}
    graph = live_graph([scope["loss" if "loss" in scope else "y"]], names)
    nodes = list(graph.nodes)
    if saved:
        # Nothing before the operation saves anything.
        at, node = next((n, node) for n, node in enumerate(nodes) if node.kept)
        kept = (replace(k, tensor=replace(k.tensor, name=saved[k.tensor.name])) for k in node.kept)
        nodes[at] = replace(node, kept=tuple(kept))
    return replace(graph, nodes=tuple(nodes))


def run(program: Program) -> Case:
    given, source, operation, route, write, loss, backward = program.statements.values()
    scope = _execute({}, given, source, operation, route)
    node, reached = scope["y"].grad_fn, scope["t"]
    variables = {scope[name].data_ptr(): name for name in "aywk" if name in scope}
    saved = {row.name: variables[tensor.data_ptr()] for row, tensor in kept_by(node)}
    link = _link(reached, scope[program.variable])

    before = {name: _state(scope[name]) for name in "ayt"}
    refusal = _attempt(scope, write)
    after = {name: _state(scope[name]) for name in "ayt"}
    if not refusal:
        _execute(scope, loss)
    graph = _graph(scope, saved)
    message = refusal or _attempt(scope, backward)

    leaves = {} if message else _leaves(scope)
    return Case(
        program,
        saved,
        before,
        after,
        link,
        rebound=scope["t"] is not reached,
        recorded=scope["y"].grad_fn is not node,
        graph=graph,
        message=message,
        refused=bool(refusal),
        got={name: tuple(leaf.grad.tolist()) for name, leaf in leaves.items()},
        want={} if message else _slopes(given, source, operation, route, write, loss),
        want_unwritten=_slopes(given, source, operation, loss),
    )
