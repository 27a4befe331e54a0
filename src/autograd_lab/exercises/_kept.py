"""Find the data that a graph keeps through Python: on a `ctx`, in a hook or in a closure."""

import array
import gc
from collections.abc import Collection, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.autograd.graph import Node

# These lead to the whole program, which the graph does not keep alive.
_SHARED = (type, ModuleType, FrameType, nn.Module, Tensor)


def python_objects(outputs: Sequence[Tensor]) -> list[Any]:
    found: dict[int, Any] = {}
    todo: list[Any] = [each.grad_fn for each in outputs]
    while todo:
        if id(each := todo.pop()) not in found:
            found[id(each)] = each
            todo += _children(each)
    return list(found.values())


def _children(value: Any) -> Iterator[Any]:
    if isinstance(value, FunctionType):
        yield from (value.__closure__, value.__defaults__)
    elif isinstance(value, np.ndarray):
        yield value.base
    elif not isinstance(value, _SHARED):
        yield from gc.get_referents(value)
    if isinstance(value, Node):
        yield from (node for node, _ in value.next_functions)
        for name in (each for each in dir(value) if each.startswith("_raw_saved_")):
            saves = getattr(value, name)
            for save in saves if isinstance(saves, tuple) else [saves]:
                if hook := getattr(save, "unpack_hook", None):
                    yield from (hook, save.data)  # what the pack hook returned


def plain_bytes(value: Any, free: Collection[int]) -> int:
    """Count the data in something that is no tensor, unless it lies at an address in `free`."""
    if isinstance(value, np.ndarray):
        return value.nbytes if value.base is None and value.ctypes.data not in free else 0
    if isinstance(value, bytes | bytearray | array.array):
        return memoryview(value).nbytes
    if isinstance(value, list | tuple):
        return 8 * sum(isinstance(each, int | float | np.generic) for each in value)
    return 0
