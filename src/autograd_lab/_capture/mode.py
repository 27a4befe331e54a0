"""The function mode, which shows the tracer each torch call.

A dispatch mode or saved-tensor hooks would be simpler, but each makes the error itself vanish
in some programs. See docs/architecture.md.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from autograd_lab._capture import refusals
from autograd_lab._capture.calls import after_call, before_call
from autograd_lab._capture.recorder import Recorder
from autograd_lab._capture.torch_api import modes
from autograd_lab._capture.torch_api.operators import effect_of


class _Mode(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[None] = []  # those that are open; a list, as threads may share a mode

    @modes.never_compiled
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        recorder, effect = Recorder.current, effect_of(func)
        if recorder is None or effect.trivial:
            return func(*args, **kwargs)
        call = None if effect.ignored else before_call(recorder, func, effect, args, kwargs)
        # On a device's thread the caller may be C++, with no frame at all.
        run = recorder.locator.as_caller(sys._getframe().f_back)
        try:
            result = run(func, args, kwargs)
        except BaseException as error:
            if call is not None:
                refusals.call_failed(recorder, call, error)
            # Leave `run` and this frame out of the traceback. Python 3.10 puts this frame back.
            if (own := error.__traceback__) and own.tb_next:
                error.__traceback__ = own.tb_next = own.tb_next.tb_next
            raise
        if call is not None:
            after_call(recorder, call, result)
        return result


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Record this thread's calls. Blocks may overlap in any order: the last to end stops it."""
    mode = next((each for each in modes.function_modes() if isinstance(each, _Mode)), None)
    if mode is None:
        modes.push(mode := _Mode())
    mode.blocks.append(None)
    try:
        yield
    finally:
        mode.blocks.pop()
        if not mode.blocks:
            modes.remove(mode)


def active() -> TorchFunctionMode | None:
    """Give our mode, if torch would show it a call that is made now."""
    stack = modes.function_modes() if modes.are_on() else ()
    return next((each for each in stack if isinstance(each, _Mode)), None)


def is_only_mode() -> bool:
    """Say whether ours is the only mode, so that leaving it gives plain PyTorch."""
    stack = modes.function_modes()
    return len(stack) == 1 and isinstance(stack[0], _Mode)
