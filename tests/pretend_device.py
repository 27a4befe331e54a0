"""A second device, for which autograd starts a worker thread as it does for a GPU.

Registering it cannot be undone, and torch may then abort at a normal exit. So use it only in a
process of its own, and leave that by `os._exit`.
"""

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing

NAME = "threaded"


def register():
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16]  # checkpoints ask


class OnDevice(torch.Tensor):
    """Says that it is on the device, and keeps its values on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        size, stride, offset = on_cpu.size(), on_cpu.stride(), on_cpu.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(
            cls, size, stride, offset, dtype=on_cpu.dtype, device=torch.device(NAME, 0)
        )
        self.on_cpu = on_cpu
        return self

    def __tensor_flatten__(self):
        return ["on_cpu"], None

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args=(), kwargs=None):
        kwargs = kwargs or {}

        def to_cpu(value):
            if isinstance(value, torch.device):
                return torch.device("cpu")
            return value.on_cpu if isinstance(value, cls) else value

        result = operator(*pytree.tree_map(to_cpu, args), **pytree.tree_map(to_cpu, kwargs))
        moved = pytree.tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, args, kwargs, moved)
