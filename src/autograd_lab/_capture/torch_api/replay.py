"""Learn what an in-place operation on a view saves.

Its node, CopySlices, hides the real one. So the call is made again on meta tensors, which hold
no values, with a target that is no view.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from autograd_lab._capture.torch_api.nodes import walk
from autograd_lab._capture.torch_api.saved import hooks_are_on, saved_version, slots_of
from autograd_lab._capture.torch_api.tensors import tensors_in

_SAVE_NOTHING = {"add_", "sub_", "copy_", "fill_", "zero_", "neg_"}


def hidden_saves(
    func: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    required_grad: set[int],
) -> list[tuple[str, Tensor, bool]]:
    """Give each saved argument's slot, the argument, and whether it was saved before the write.

    `required_grad` has the ids of the arguments that required a gradient before the call.
    """
    name = getattr(func, "__name__", "")
    # The user's saved-tensor hooks must not see the replay, and may not have kept the tensor.
    if name in _SAVE_NOTHING or hooks_are_on():
        return []
    if name == "__setitem__":
        return [("indices", index, True) for index in tensors_in(args[1:2])]
    real: dict[torch.UntypedStorage, Tensor] = {}

    def stand_in(value: Tensor) -> Tensor:
        meta = torch.empty(value.shape, dtype=value.dtype, device="meta")
        meta = meta.requires_grad_(id(value) in required_grad).clone()
        real[meta.untyped_storage()] = value
        return meta

    try:
        with warnings.catch_warnings(), torch._C._DisableFuncTorch():
            warnings.simplefilter("ignore")
            meta_args, meta_kwargs = tree_map_only(Tensor, stand_in, (args, kwargs))
            result = func(*meta_args, **meta_kwargs)
    except (RuntimeError, TypeError, IndexError):  # it has no meta kernel, or needs real values
        return []
    saves = []
    for node in walk(tensor.grad_fn for tensor in tensors_in([result])):
        for slot, raw in slots_of(node):
            tensor = None if raw.data is None else real.get(raw.data.untyped_storage())
            if tensor is not None:
                saves.append((slot, tensor, saved_version(node, slot, raw) == 0))
    return saves
