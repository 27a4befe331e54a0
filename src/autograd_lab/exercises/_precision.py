"""Students write for float32, and are judged in float64."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from autograd_lab.exercises._result import Mistake


def may_come_from_float32(mistake: Mistake) -> bool:
    """Both torch's errors about dtypes and our note on a tiny difference name one."""
    named = re.search(r"float|double|dtype", mistake.message, re.I)
    return torch.get_default_dtype() == torch.float64 and bool(named)


class Float32AsFloat64(TorchDispatchMode):
    """Compute in float64 what asks for float32. Unlike a function mode, this reaches backward."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        # A tensor that is viewed or written to must stay itself.
        kept = int(func.is_view or func._schema.is_mutable)
        rest, kwargs = tree_map(_widened, (args[kept:], kwargs or {}))
        return func(*args[:kept], *rest, **kwargs)


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.dtype == torch.float32:
        return value.double()
    return torch.float64 if value is torch.float32 else value


@contextmanager
def float32() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
