"""Name the running modules, and their parameters and buffers."""

from collections.abc import Callable
from types import FrameType
from weakref import WeakKeyDictionary

import torch

from autograd_lab._capture.location.frames import is_users
from autograd_lab._capture.location.source import callee

# The frame that runs a module's hooks and its forward.
MODULE_CALL = torch.nn.Module._call_impl.__code__


def runs_module(frame: FrameType) -> bool:
    """Say whether a frame runs a module: through its hooks, or as a bare call of `forward`."""
    code = frame.f_code
    if code is MODULE_CALL:
        return True
    is_method = code.co_name == "forward" and code.co_varnames[:1] == ("self",)
    if not is_method or (frame.f_back and frame.f_back.f_code is MODULE_CALL):
        return False
    return isinstance(frame.f_locals.get("self"), torch.nn.Module)


class ModulePaths:
    def __init__(self, name_tensor: Callable[[torch.Tensor, str], None]) -> None:
        self._name_tensor = name_tensor
        self._paths: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()

    def of(self, module: torch.nn.Module, call: FrameType) -> str:
        """Give the path of the module that `call` runs, such as `model.layers.0`."""
        return self._paths.get(module) or self._learn(call)

    def _learn(self, innermost: FrameType) -> str:
        """Name each running module and all that it holds, from the outermost in."""
        calls = []
        frame: FrameType | None = innermost
        while frame is not None:
            if runs_module(frame):
                calls.append(frame)
            frame = frame.f_back
        for call in reversed(calls):
            module = call.f_locals["self"]
            if module in self._paths:
                continue
            caller = (
                call.f_back and call.f_back.f_back if call.f_code is MODULE_CALL else call.f_back
            )
            root = (caller and is_users(caller.f_code) and callee(caller)) or type(module).__name__
            root = root.removesuffix(".forward")
            for path, each in module.named_modules(prefix=root):
                self._paths.setdefault(each, path)
            for name, tensor in (*module.named_parameters(root), *module.named_buffers(root)):
                self._name_tensor(tensor, name)
        return self._paths[module]
