"""What it takes to start and stop tracing in the middle of a program, and to run it uncompiled."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import torch
import wrapt
from torch.utils._device import DeviceContext

from autograd_lab._capture.torch_api import engine, modes

_after_backward: list[Callable[[Exception | None], None]] = []
_inside = threading.local()


def after_each_backward(callback: Callable[[Exception | None], None]) -> None:
    """Call back, with any error, when a call of `backward` or `grad` that is not nested ends.

    The engine's entry would be one place to patch, but torch has lifted the function mode off the
    stack by then, and would put it back even if the trace had been closed.
    """
    _after_backward[:] = [callback]
    _wrap_entries()


@cache
def _wrap_entries() -> None:
    for owner, name in (
        (torch.Tensor, "backward"),
        (torch.autograd, "backward"),
        (torch.autograd, "grad"),
    ):
        setattr(owner, name, _wrap(getattr(owner, name)))


def _wrap(original: Any) -> Any:
    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or getattr(_inside, "call", False) or engine.is_running():
            return original(*args, **kwargs)
        _inside.call = True
        try:
            result = original(*args, **kwargs)
        except Exception as error:
            _after_backward[0](error)
            raise
        finally:
            _inside.call = False
        _after_backward[0](None)
        return result

    return wrapper


@contextmanager
def beneath_open_modes() -> Iterator[None]:
    """Have a mode that is pushed now lie under the program's, each of which will pop the top."""
    lifted = []
    while (stack := modes.function_modes()) and not isinstance(stack[-1], DeviceContext):
        lifted.append(torch.overrides._pop_mode())
    try:
        yield
    finally:
        for mode in reversed(lifted):
            torch.overrides._push_mode(mode)


def turn_compilers_off() -> None:
    torch.jit._state.disable()
    wrapt.register_post_import_hook(_turn_dynamo_off, "torch._dynamo")


def _turn_dynamo_off(dynamo: Any) -> None:
    # A stance keeps the compiled module's wrapper, and so the keys of its state dict.
    if hasattr(dynamo, "set_stance"):
        dynamo.set_stance("force_eager")
    else:
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
