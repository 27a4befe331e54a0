"""A pretend accelerator. It has no float64, like MPS, and counts what a real one is slow at.

Its tensors claim to be on "meta", so code takes the paths that it takes on a GPU, but they hold
values on the CPU. They can be used only inside `with Accelerator():`.
"""

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")

aten = torch.ops.aten
# The host cannot go on until it has the value, or the shape, of their results.
READS = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten._unique2, aten.bincount}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
COPIES = {aten._to_copy, aten.copy_}


class Remote(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # it has values

    @staticmethod
    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError("this device has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("use this tensor inside `with Accelerator():`")

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        return self.cpu().numpy(force=force)

    def __repr__(self):
        return f"Remote({self.held})"


class Accelerator(TorchDispatchMode):
    """`calls` counts the operators run on the device, less views. `waits` counts waits for it."""

    calls = waits = 0

    def count(self, program):
        """Run `program`, and return its calls and its waits."""
        self.calls = self.waits = 0
        program()
        return self.calls, self.waits

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        local = [each for each in tensors if not isinstance(each, Remote)]
        from_device = len(local) < len(tensors)
        target = args[0].device if name is aten.copy_ else kwargs.get("device")
        to_device = from_device if target is None else target == DEVICE
        if not (from_device or to_device):
            return func(*args, **kwargs)
        uploads = any(each.ndim for each in local)
        if from_device and uploads and name not in COPIES | INDEXING:
            raise RuntimeError(f"{func} got tensors on two devices")

        masks = name in INDEXING and any(i is not None and i.dtype == torch.bool for i in args[1])
        blocks = uploads and name in COPIES | INDEXING and not kwargs.get("non_blocking")
        self.calls += not func.is_view
        self.waits += name in READS or masks or blocks or not to_device
        plain, named = tree_map_only(Remote, lambda each: each.held, (args, kwargs))
        results = func(*plain, **(named | {"device": "cpu"} if "device" in named else named))
        if not to_device:
            return results
        return return_and_correct_aliasing(
            func, args, kwargs, tree_map_only(Tensor, Remote, results)
        )
