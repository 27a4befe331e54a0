"""Walk autograd's graph."""

import sys
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction, Function

from autograd_lab._capture.torch_api.tensors import shape_of

Node = Any
Root = tuple[Node, tuple[int, ...]]  # with the shape of its output

_SHALLOW = 2000
# One call's nodes may free each other recursively, if they are no more than this. Python 3.11
# unwinds after 50 nested containers, but 3.13 only after thousands, which leaves no stack to spare.
_FEW = 32 if sys.version_info < (3, 12) else 0
_LEAF = 2**64 - 1  # the number of every AccumulateGrad
_SHOWS_OUTPUTS = hasattr(BackwardCFunction, "_input_metadata")
_APPLY = "autograd_lab.apply"


def name_of(node: Node) -> str:
    return type(node).__name__


def inputs_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def roots_of(outputs: Sequence[Any]) -> list[Root]:
    """Give the node and shape of each tensor or GradientEdge."""
    roots = [
        (each.grad_fn, shape_of(each)) if isinstance(each, torch.Tensor) else (each.node, ())
        for each in outputs
    ]
    return [root for root in roots if root[0] is not None]


def leaves_of(nodes: Iterable[Node]) -> list[torch.Tensor]:
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]


def is_python(node: Node) -> bool:
    return isinstance(node, BackwardCFunction)


def any_runs_python(nodes: list[Node]) -> bool:
    """Say whether there is a custom Function among the nodes, or a leaf that has a hook."""
    kinds = set(map(type, nodes))
    is_custom = any(issubclass(kind, BackwardCFunction) for kind in kinds)
    return is_custom or any(leaf._backward_hooks for leaf in leaves_of(nodes))


def runs_before(node: Node, other: Node) -> bool:
    """The engine runs newer nodes first."""
    return node._sequence_nr() > other._sequence_nr()


def run(node: Node, gradients: Sequence[Any]) -> tuple[Any, ...]:
    results = node(*gradients)
    return results if isinstance(results, tuple) else (results,)


def _pin_inputs(node: Node) -> None:
    """Make a node's inputs die through Python, which unwinds long chains without recursing.

    From torch 2.13, a node that Python has seen frees its inputs recursively. Merely reading a
    deep graph would then overflow the stack when the program drops it.
    """
    node.metadata["autograd_lab.inputs"] = inputs_of(node)


def _pin_if_deep(found: list[Node]) -> list[Node]:
    if len(found) > _SHALLOW:
        for node in found:
            _pin_inputs(node)
    return found


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """List the nodes behind `roots`, each after those that feed it. Any depth will do."""
    order, seen = [], set()
    stack = [(root, False) for root in roots if root is not None][::-1]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and (enter is None or enter(node)):
            seen.add(node)
            stack.append((node, True))
            stack += [(child, False) for child in reversed(inputs_of(node))]
    return _pin_if_deep(order)


def reachable(roots: Iterable[Node]) -> list[Node]:
    """Like `walk`, but quicker, and in no order."""
    found = list(dict.fromkeys(roots))
    seen = {None, *found}
    for node in found:
        for child, _ in node.next_functions:
            if child not in seen:
                seen.add(child)
                found.append(child)
    return _pin_if_deep(found)


def next_sequence_nr() -> int:
    """Give the number that this thread's next node will get."""
    return torch._C._autograd._get_sequence_nr()


def is_newest(node: Node) -> bool:
    return node._sequence_nr() + 1 == next_sequence_nr()


def made_between(outputs: list[torch.Tensor], first: int, end: int) -> list[Node]:
    """List the nodes behind `outputs` with numbers in this range, oldest first.

    Each thread numbers its own nodes, so an older one from another thread may be among them.
    """
    roots = [each.grad_fn for each in outputs]
    found: dict[Node, int] = {
        node: n for node in roots if node is not None and first <= (n := node._sequence_nr()) < end
    }
    waiting = list(found)
    for node in waiting:
        # Pins load the garbage collector. Those between calls are enough to break any long chain.
        pin = end - first > _FEW
        for child, _ in node.next_functions:
            if child is None:
                continue
            if not first <= (n := child._sequence_nr()) < end:
                pin = pin or n != _LEAF
            elif child not in found:
                found[child] = n
                waiting.append(child)
        if pin:
            _pin_inputs(node)
    return sorted(found, key=found.__getitem__)


def is_built(ctx: Any) -> bool:
    """Say whether a custom Function's forward has returned, and left a node."""
    try:
        return bool(ctx._input_metadata) if _SHOWS_OUTPUTS else _has_returned(ctx)
    except RuntimeError:
        return False


def _has_returned(ctx: Any) -> bool:
    """On an older torch, follow the call of `apply` that is running when this is first asked."""
    if _APPLY not in ctx.metadata:
        ctx.metadata[_APPLY] = _applying(ctx._forward_cls, sys._getframe(1))
    if (frame := ctx.metadata[_APPLY]) is not None:
        frame.clear()  # raises if it is still running
        ctx.metadata[_APPLY] = None
    return True


def _applying(function: type, frame: FrameType | None) -> FrameType | None:
    code = vars(Function)["apply"].__func__.__code__
    while frame and not (frame.f_code is code and frame.f_locals["cls"] is function):
        frame = frame.f_back
    return frame
