"""Find the line of the user's own code that is running, and the module it is in."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from autograd_lab._capture.location.frames import STAND_IN, Origin, is_users, role_of
from autograd_lab._capture.location.modules import MODULE_CALL, ModulePaths, runs_module
from autograd_lab._capture.location.source import locate, whole_line
from autograd_lab._capture.torch_api import engine
from autograd_lab._records import UNKNOWN_LOCATION, SourceLocation

_MOST_CALLERS = 6
_MOST_CACHED = 1 << 16  # more are needed only by a program that makes code as it runs
_MODULE_FRAMES = (MODULE_CALL.co_name, "forward")
_HANDLER = torch.overrides.handle_torch_function.__code__
# On one line, so that a copy of its code can be given any line's number.
_call = lambda func, args, kwargs: func(*args, **kwargs)  # noqa: E731


class Locator:
    """Turns the current stack into a `SourceLocation`. Each distinct one is worked out once."""

    def __init__(self, name_tensor: Callable[[torch.Tensor, str], None]) -> None:
        self._paths = ModulePaths(name_tensor)
        # Beside each value are the code objects in its key, so that their ids cannot be reused.
        self._places: dict[tuple[Any, ...], tuple[SourceLocation, Any]] = {}
        self._stand_ins: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}
        self._roles: dict[int, tuple[Origin, bool, CodeType]] = {}
        self._backwards: list[FrameType] = []

    @contextmanager
    def waiting_for_engine(self, frame: FrameType) -> Iterator[None]:
        """A device's thread has no frames from before its node. It borrows those of `backward`."""
        self._backwards.append(frame)
        try:
            yield
        finally:
            self._backwards.remove(frame)

    def here(self) -> SourceLocation:
        users: list[FrameType] = []
        library = call = None
        direct, optimizer, in_layer, searching = True, False, False, True
        borrowed = self._backwards[:1] if self._backwards and engine.is_running() else []
        roles = self._roles
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            origin, may_run_module, _ = roles.get(id(code)) or self._learn_role(code)
            if may_run_module and call is None and runs_module(frame):
                call, in_layer = frame, searching and origin != "user"
            if origin == "wrapper":
                if borrowed and frame is borrowed[0]:  # this is the thread that called backward
                    borrowed = []
            elif origin == "runner":
                break
            elif origin == "user":
                searching = False
                if len(users) <= _MOST_CALLERS:
                    users.append(frame)
                elif call is not None:
                    break
            elif searching:
                direct = False
                if origin == "optimizer":
                    optimizer = True
                elif origin == "library" and library is None:
                    library = frame
            frame = frame.f_back or (borrowed.pop() if borrowed else None)
        if not users:  # a program that is itself installed has no other code of its own
            if library is None:
                return UNKNOWN_LOCATION
            users, library = [library], None
        path = layer = ""
        if call is not None:
            module = call.f_locals["self"]
            path, layer = self._paths.of(module, call), type(module).__name__ if in_layer else ""
        inner = library and (id(library.f_code), library.f_lasti)
        key = (path, layer, direct, optimizer, inner, *[(id(f.f_code), f.f_lasti) for f in users])
        known = self._places.get(key)
        if known is None:
            place = replace(
                self._locate(users[0]),
                module=path,
                layer=layer,
                direct=direct,
                optimizer=optimizer,
                library=self._locate(library) if library else None,
                callers=tuple(map(self._locate, users[1:])),
            )
            known = _cache(self._places, key, (place, [f.f_code for f in (*users, library) if f]))
        return known[0]

    def _learn_role(self, code: CodeType) -> tuple[Origin, bool, CodeType]:
        origin = "wrapper" if code is MODULE_CALL else role_of(code)
        return _cache(self._roles, id(code), (origin, code.co_name in _MODULE_FRAMES, code))

    def _locate(self, frame: FrameType) -> SourceLocation:
        key, places = (id(frame.f_code), frame.f_lasti), self._places
        return (places.get(key) or _cache(places, key, (locate(frame), frame.f_code)))[0]

    def line(self, file: str, number: int) -> SourceLocation:
        key, places = (file, number), self._places
        return (places.get(key) or _cache(places, key, (whole_line(file, number), None)))[0]

    def raised(self, error: BaseException) -> SourceLocation:
        """Give the last line of the user's in an error's traceback."""
        last, step = None, error.__traceback__
        while step is not None:
            last, step = step if is_users(step.tb_frame.f_code) else last, step.tb_next
        return locate(last) if last else UNKNOWN_LOCATION

    def as_caller(self, caller: FrameType | None) -> Callable[..., Any]:
        """Make a function that passes for `caller`, so that torch's warnings name its line."""
        # pdb would stop at a breakpoint on the caller's line once more for each call.
        if caller is None or hasattr(getattr(sys.gettrace(), "__self__", None), "breaks"):
            return _call
        if caller.f_code is _HANDLER and caller.f_back and caller.f_back.f_back:
            caller = caller.f_back.f_back
        code = caller.f_code
        key = (id(code), caller.f_lasti)
        known = self._stand_ins.get(key)
        if known is None:
            file, line = code.co_filename, caller.f_lineno or code.co_firstlineno
            copy = _call.__code__.replace(co_filename=file, co_firstlineno=line, co_name=STAND_IN)
            known = _cache(self._stand_ins, key, (copy, code))
        return FunctionType(known[0], caller.f_globals)


def _cache(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= _MOST_CACHED:
        cache.clear()
    return cache.setdefault(key, value)
