"""Use `verdict` and `check` on a pretend device that, like Apple's MPS, has no float64.

A device cannot be unregistered, so this is a program of its own. It prints its results as JSON.
"""

import json
import os

import torch
from torch import nn
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from autograd_lab import check, verdict
from autograd_lab.exercises._catalogue import find

backend_registration._setup_privateuseone_for_python_backend("pretend")
DEVICE = torch.device("pretend:0")


class OnDevice(torch.Tensor):
    """A tensor on the device, whose values are kept on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu):
        if cpu.dtype == torch.float64:
            raise TypeError("this device does not support float64")
        made = cls._make_wrapper_subclass(
            cls, cpu.shape, cpu.stride(), cpu.storage_offset(), dtype=cpu.dtype, device=DEVICE
        )
        made.cpu_values = cpu
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        options = dict(kwargs or {})
        target = options.pop("device", None) or DEVICE
        given, options = tree_map_only(cls, lambda each: each.cpu_values, (args, options))
        result = func(*given, **options)
        if target.type == "cpu" or (
            func is torch.ops.aten.copy_.default and type(args[0]) is not cls
        ):
            return result
        wrapped = tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(func, args, kwargs or {}, wrapped)


kernels = torch.library.Library("aten", "IMPL")
kernels.impl(
    "empty.memory_format",
    lambda size, dtype=None, **_: OnDevice(torch.empty(size, dtype=dtype, device="cpu")),
    "PrivateUse1",
)
kernels.impl(
    "empty_strided",
    lambda *shape, dtype=None, **_: OnDevice(
        torch.empty_strided(*shape, dtype=dtype, device="cpu")
    ),
    "PrivateUse1",
)

torch.manual_seed(0)
layer = nn.Linear(2, 2)
layer.weight, layer.bias = (nn.Parameter(p.detach().to(DEVICE)) for p in layer.parameters())
x, shift = torch.randn(3, 2).to(DEVICE), torch.ones(2).to(DEVICE)


class Hidden:
    scale = torch.full((2,), 2.0).to(DEVICE)


def makes_tensors(layer, x):
    made = torch.ones(2, device="pretend:0") + torch.ones(2).to(DEVICE) + x.new_ones(2)
    return (layer(x) * made + shift).tanh() * Hidden.scale


def overwrites(reach):
    y = layer(x).tanh()
    reach(y).mul_(2)
    return y


exercise = find("chart-3", None)
solution = exercise.task.load(exercise.solution)


def on_the_device(*inputs):
    return solution(*inputs) * torch.ones((), device=DEVICE) * shift[0]


results = {
    "a module": verdict(layer, x).outcome,
    "tensors made and closed over": verdict(makes_tensors, layer, x).outcome,
    "a reference": verdict(makes_tensors, layer, x, reference=makes_tensors).outcome,
    "a write": verdict(overwrites, lambda y: y).outcome,
    "a hidden write": verdict(overwrites, lambda y: y.data).outcome,
    "a solution": check("chart-3", on_the_device, device=DEVICE).status,
    "a wrong answer": check("chart-3", lambda *a: on_the_device(*a) + 1, device=DEVICE).effect,
    "the model's device": layer.weight.device.type,
}
print(json.dumps(results), flush=True)
os._exit(0)  # a device written in Python can abort a normal exit
