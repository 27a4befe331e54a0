"""Read the tensors that a node keeps, without tripping the version check or running a hook."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from autograd_lab._capture.torch_api import older_saves
from autograd_lab._capture.torch_api.nodes import Node
from autograd_lab._capture.torch_api.support import SHOWS_SAVES
from autograd_lab._diagnose.causes import stale_versions

_RAW = "_raw_saved_"
_MOST_PARTS = 16


def hooks_are_on() -> bool:
    if not SHOWS_SAVES:
        return older_saves.hooks_are_on()
    return bool(torch._C._autograd._top_saved_tensors_default_hooks(False))


@lru_cache(maxsize=2048)
def _fields(kind: type) -> tuple[tuple[str, str], ...]:
    return tuple((name[len(_RAW) :], name) for name in dir(kind) if name.startswith(_RAW))


def slots_of(node: Node, arguments: Sequence[Tensor] | None = None) -> list[tuple[str, Any]]:
    """Give the name and the raw holder of each tensor that the node can keep.

    For a node that has just been made, give the `arguments` of its call, or () if that may have run
    any code at all. An older torch needs them.
    """
    slots = []
    for field, attribute in _fields(type(node)):  # type: ignore[arg-type]
        try:
            raw = getattr(node, attribute)
        except RuntimeError:  # a list of tensors that backward has freed
            continue
        if type(raw) is tuple:
            slots += [(f"{field}[{n}]", each) for n, each in enumerate(raw) if each is not None]
        elif raw is not None:
            slots.append((field, raw))
    return slots if SHOWS_SAVES or not slots else older_saves.holders(node, slots, arguments)


def saved_version(node: Node, slot: str, raw: Any) -> int:
    """Give the version that a holder expects. Only its error message tells, once it is stale."""
    if isinstance(raw, older_saves.Holder):
        return raw.version
    current: int = raw.data._version
    if raw.unpack_hook is not None:
        return current
    field = slot.split("[")[0]
    getter = "saved_tensors" if isinstance(node, BackwardCFunction) else f"_saved_{field}"
    # A holder cannot unpack an output by itself, and the node's getter reads a whole list.
    readers = (
        [raw.unpack] if field[:6] != "result" and hasattr(raw, "unpack") else []
    )  # not in 2.11
    for read in (*readers, lambda: getattr(node, getter)):
        try:
            read()
        except RuntimeError as error:
            versions = stale_versions(error)
            if versions and versions[0] == current:
                return versions[1]
        else:
            break
    return current


def set_hooks(node: Node, slot: str, unpack: Callable[[None], Tensor]) -> bool:
    """Have backward get a save from `unpack`. It fails where hooks are banned, or set already."""
    try:
        dict(slots_of(node))[slot].register_hooks(lambda _: None, unpack)
    except (RuntimeError, KeyError):
        return False
    return True


def check_version(tensor: Tensor, expected: int) -> None:
    """Raise as PyTorch would have, had a hook not ended its check."""
    if tensor._version != expected:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: {list(tensor.shape)} is at version {tensor._version}; expected version "
            f"{expected} instead."
        )


def is_pure(node: Node) -> bool:
    """Say whether calling a node runs none of the user's code, and spends nothing that it keeps."""
    if isinstance(node, BackwardCFunction) or "Rnn" in type(node).__name__:
        return False
    return bool(slots := slots_of(node)) and all(raw.unpack_hook is None for _, raw in slots)


def contents(raw: Any) -> list[Tensor]:
    """Give the tensors that a node's holder leads to. No hook of the user's is run."""
    held = raw.data
    if isinstance(held, Tensor):
        return [held]
    # allow_mutation_on_saved_tensors keeps them in a table, and its hook only looks them up.
    if type(held) is getattr(torch.autograd.graph, "_Handle", None):
        try:
            return [raw.unpack_hook(held)]
        except AssertionError:  # its block has ended
            return []
    return tensors_inside(held, objects=True)


def tensors_inside(value: Any, objects: bool = False, depth: int = 3) -> list[Tensor]:
    """Search containers and, if asked, the attributes of small objects."""
    if isinstance(value, Tensor):
        return [value]
    parts: Any = ()
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, dict):
        parts = list(value.values())
    elif objects and not callable(value):
        parts = list(getattr(value, "__dict__", {}).values())
    if not depth or (objects and len(parts) > _MOST_PARTS):
        return []
    return [tensor for part in parts for tensor in tensors_inside(part, objects, depth - 1)]
