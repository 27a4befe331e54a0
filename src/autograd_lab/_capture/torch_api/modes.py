"""The stack of function modes, and how to hide the tracer's own work from torch."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

function_modes_off = torch._C.DisableTorchFunction
transforms_off = torch._C._DisableFuncTorch
are_on = torch._C._is_torch_function_mode_enabled
dispatch_modes = torch._C._len_torch_dispatch_stack


def function_modes() -> list[Any]:
    return torch.overrides._get_current_function_mode_stack()


def push(mode: Any) -> None:
    torch.overrides._push_mode(mode)


def remove(mode: Any) -> None:
    """Take a mode off this thread's stack, and leave any that the program has put above it."""
    if mode in function_modes():
        for other in reversed(list(iter(torch.overrides._pop_mode, mode))):
            push(other)


def without_top_mode(function: Any, *args: Any, **kwargs: Any) -> Any:
    mode = torch.overrides._pop_mode()
    try:
        return function(*args, **kwargs)
    finally:
        push(mode)


def without_mode(mode: Any, function: Any, *args: Any) -> Any:
    """Like `without_top_mode`, for one that may lie under the program's own."""
    stack = function_modes()
    above = stack[stack.index(mode) + 1 :]
    remove(mode)
    try:
        return function(*args)
    finally:
        for _ in above:
            torch.overrides._pop_mode()
        for each in (mode, *above):
            push(each)


def unobserved(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Hide a function's operations from autograd, modes and transforms.

    As a context manager it would be a generator, which Ctrl-C can leave with the guards still on.
    """

    @wraps(function)
    def hidden(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        with function_modes_off(), transforms_off(), torch._C._DisableTorchDispatch():
            was_enabled = torch.is_grad_enabled()
            try:
                torch._C._set_grad_enabled(False)
                return function(*args, **kwargs)
            finally:
                torch._C._set_grad_enabled(was_enabled)

    return hidden


def is_compilers(error: BaseException) -> bool:
    return type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))


def graphs_compiled() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return getattr(utilities, "counters", {}).get("stats", {}).get("unique_graphs", 0)


def never_compiled(function: _Function) -> _Function:
    """Like `torch.compiler.disable`, but with no wrapper, and without importing the compiler."""
    with suppress(AttributeError, TypeError):
        frames: Any = torch._C._dynamo.eval_frame
        if not hasattr(frames, "set_code_exec_strategy"):  # an older torch
            frames.skip_code(function.__code__)
            return function
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def script_as(original: Any, wrapper: Any) -> None:
    """TorchScript knows its builtins by identity, and could not compile a wrapper of one."""
    with suppress(AttributeError):
        if operator := torch.jit._builtins._find_builtin(original):
            torch.jit._builtins._register_builtin(wrapper, operator)
