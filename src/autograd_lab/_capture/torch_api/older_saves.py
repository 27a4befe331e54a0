"""Read a node's saves on torch before 2.10, whose holders show neither their data nor their hooks.

All that there is to read is `node._saved_x`. It raises once the save is stale, and it runs the
unpack hook, if there is one. So a save is read while it is fresh, and where its values lie is
remembered. The tensor is not kept: it must die when backward frees it.
"""

import gc
import re
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from autograd_lab._capture.torch_api.modes import unobserved
from autograd_lab._capture.torch_api.nodes import Node, is_python
from autograd_lab._capture.torch_api.tensors import (
    region_of,
    set_version,
    shape_of,
    strided_values,
    version_of,
)
from autograd_lab._diagnose.causes import SECOND_BACKWARD, sibling_of, stale_versions
from autograd_lab._records import Region

_MEMORY = "autograd_lab.fresh_saves"
_PACKED: dict[str, Any] = {}  # what is remembered of a node that was made under hooks
_DESCRIPTION = re.compile(r"\[(\S+) \[([\d, ]*)\]\]")  # as in "[torch.FloatTensor [2, 3]]"
# The first name that is part of the error's word for the type decides.
_DTYPES = {
    "ComplexDouble": torch.complex128,
    "ComplexFloat": torch.complex64,
    "BFloat16": torch.bfloat16,
    "Half": torch.float16,
    "Double": torch.float64,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


@dataclass(slots=True)
class Holder:
    """Has what a newer torch's holder has, as of the moment when it was read."""

    raw: Any
    data: Tensor | None = None
    version: int = 0  # the one that it expects
    unpack_hook: Any = None

    def register_hooks(self, pack: Any, unpack: Any) -> None:
        self.raw.register_hooks(pack, unpack)


class _Hooks(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


pushed = _Hooks()  # the unpack hooks that this thread was seen to push
_UNKNOWN_HOOK = object()
# The storages that some tensor has left, by `.data =`. A save may no longer be on its own.
left: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def hooks_are_on() -> bool:
    """Torch refuses to ban saved-tensor hooks while some are in use, and tells in no other way."""
    autograd: Any = torch._C._autograd
    if not autograd._saved_tensors_hooks_is_enabled():
        return False
    try:
        autograd._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        autograd._saved_tensors_hooks_enable()
    return False


def holders(
    node: Node, slots: list[tuple[str, Any]], arguments: Sequence[Tensor] | None
) -> list[tuple[str, Any]]:
    """Read the slots. `arguments` are those of the call that has just made the node, if one has."""
    known: dict[str, _Fresh | None] | None = node.metadata.get(_MEMORY)
    is_new = known is None and arguments is not None
    if is_new and hooks_are_on():
        node.metadata[_MEMORY] = _PACKED
        hook = pushed.stack[-1] if pushed.stack else _UNKNOWN_HOOK
        return [(slot, Holder(raw, unpack_hook=hook)) for slot, raw in slots]
    if known is _PACKED:
        return [(slot, Holder(raw, unpack_hook=_UNKNOWN_HOOK)) for slot, raw in slots]
    found: list[tuple[str, Holder]] = []
    for field, group in groupby(slots, lambda each: each[0].partition("[")[0]):
        raws = dict(group)
        getter = "saved_tensors" if is_python(node) else f"_saved_{field}"
        try:
            read = getattr if is_new and arguments else _read_without_hooks
            value = read(node, getter)
        except _HookCalled:
            found += [(slot, Holder(raw, unpack_hook=_UNKNOWN_HOOK)) for slot, raw in raws.items()]
        except RuntimeError as error:
            if sibling_of(error) is not SECOND_BACKWARD:
                found += _unreadable(field, raws, known or {}, error, arguments or ())
        else:
            for slot, raw in raws.items():
                tensor = value if slot == field else value[int(slot[len(field) + 1 : -1])]
                found.append((slot, Holder(raw, tensor, 0 if tensor is None else tensor._version)))
    if is_new:
        node.metadata[_MEMORY] = {
            slot: _Fresh(each.data, each.version, in_list="[" in slot)
            for slot, each in found
            if each.data is not None
        }
    return found


class _Fresh:
    """What is remembered of a save, to make a tensor like it once it can no longer be read."""

    def __init__(self, tensor: Tensor, version: int, in_list: bool) -> None:
        self.version, self.shape, self.dtype = version, shape_of(tensor), tensor.dtype
        self.same: Tensor | None = None  # has its version counter
        self.memory: tuple[weakref.ref[torch.UntypedStorage], Region] | None = None
        self.is_whole = type(tensor) is torch.nn.Parameter and tensor.requires_grad
        if self.is_whole:  # the graph keeps it anyway, and `.data =` may give it other memory
            self.same = tensor
        elif strided_values(tensor) is tensor and not (tensor.is_conj() or tensor.is_neg()):
            self.memory = weakref.ref(tensor.untyped_storage()), region_of(tensor)
            # The error tells the version of only the first stale tensor of a list.
            self.same = _counter_of(tensor) if in_list else None

    def tensor(self, error: RuntimeError) -> Tensor:
        if self.same is not None and self.is_whole:
            return self.same
        if self.same is not None:
            now = version_of(self.same)
        else:
            now, expected = stale_versions(error) or (self.version, self.version)
            now = now if expected == self.version else self.version
        memory, region = (self.memory[0](), self.memory[1]) if self.memory else (None, None)
        return _stand_in(self.shape, self.dtype, now, None if memory in left else memory, region)


def _unreadable(
    field: str,
    raws: dict[str, Any],
    known: dict[str, Any],
    error: RuntimeError,
    arguments: Sequence[Tensor],
) -> list[tuple[str, Holder]]:
    """Stand in for the saves of a field whose getter has raised."""
    if remembered := [slot for slot in raws if slot in known]:
        return [(s, Holder(raws[s], known[s].tensor(error), known[s].version)) for s in remembered]
    versions, described = stale_versions(error), _DESCRIPTION.search(str(error))
    if not (versions and described):
        return []
    (now, expected), shape = versions, tuple(map(int, re.findall(r"\d+", described[2])))
    # A call may save an argument and then write to it, as in `a.mul_(a)`. Of its first argument,
    # it would have saved a clone.
    alike = [each for each in arguments if (shape_of(each), version_of(each)) == (shape, now)]
    dtype = next((_DTYPES[name] for name in _DTYPES if name in described[1]), torch.float32)
    tensor = alike[-1] if alike else _stand_in(shape, dtype, now)
    slot, raw = next(iter(raws.items()))  # in a list, the error does not say which it is
    return [(slot, Holder(raw, tensor, expected))]


@unobserved
def _counter_of(tensor: Tensor) -> Tensor:
    """Give a tensor that shares the version counter, and no memory."""
    alias = tensor.detach()
    alias.data = alias.new_empty(0)
    return alias


@unobserved
def _stand_in(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    version: int,
    memory: torch.UntypedStorage | None = None,
    region: Region | None = None,
) -> Tensor:
    """Make a tensor at this version: on the save's memory if that is known, or else on none."""
    with torch.inference_mode(False):
        if memory is None or region is None or region.end * region.itemsize > memory.nbytes():
            tensor = torch.empty(shape, dtype=dtype, device="meta")
        else:
            tensor = torch.empty(0, dtype=dtype, device=memory.device)
            tensor.set_(memory, region.offset, region.shape, region.stride)
    set_version(tensor, version)
    return tensor


class _HookCalled(Exception):
    pass


def _read_without_hooks(node: Node, getter: str) -> Any:
    """Read a save that may have a hook. If torch calls one, stop it before its first line."""

    def stop(_frame: Any, event: str, _argument: Any) -> None:
        if event == "call":
            raise _HookCalled

    def read() -> Any:
        install: Callable[[Any], None]
        previous: Any
        # cProfile could not be put back, so a running one is left alone.
        install, previous = (
            (sys.settrace, sys.gettrace()) if sys.getprofile() else (sys.setprofile, None)
        )
        collects = gc.isenabled()
        try:
            gc.disable()  # a finalizer would pass for a hook
            install(stop)
            return getattr(node, getter)
        finally:
            install(previous)
            if collects:
                gc.enable()

    return sys.call_tracing(read, ())  # or else nothing would be stopped at a debugger's prompt
