"""Which arguments a call is about to write.

Version counters tell of most writes afterwards. Knowing beforehand is what lets the tracer copy
saved values before they are lost, and see the writes that move no counter. An operator's schema
says what it writes. The table here has the exceptions, and the functions that have no schema.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from types import FunctionType
from typing import Any, Literal

import torch
from torch import Tensor

from autograd_lab._capture.torch_api.tensors import tensors_in
from autograd_lab._records import WriteKind

_ArgumentPicker = Callable[[tuple[Any, ...], dict[str, Any]], list[Any]]
_TORCHS_OWN = ("aten", "prim", "prims", "profiler")


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return list(args[:1]) or [kwargs.get(name) for name in ("tensor", "input", "self")]


def _statistics(at: int, flag: str = "") -> _ArgumentPicker:
    def pick(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        if flag and not _argument(args, kwargs, 5, flag):
            return []
        return [
            _argument(args, kwargs, at, "running_mean"),
            _argument(args, kwargs, at + 1, "running_var"),
        ]

    return pick


def _noise(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return [_argument(args, kwargs, 1, "noise")]


def _renormed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return list(args[1:2]) if kwargs.get("max_norm") is not None else []


@dataclass(frozen=True, slots=True)
class Effect:
    """What is known of a torch function before it is called."""

    name: str
    written_arguments: _ArgumentPicker | None = None  # even if no counter moves
    kind: WriteKind = "method"
    outs: tuple[str, ...] = ("out",)  # the keywords that it writes
    counted: bool = False  # it may leave a target alone, so trust the counters
    rebinds: bool = False  # it gives its target other memory, or another shape
    shares: Literal["", "array", "pointer"] = ""  # it hands the memory to other code
    opaque: bool = False  # it runs code that no mode sees, such as TorchScript
    is_custom_op: bool = False  # not torch's kernel, so it may write what it does not declare
    is_builtin: bool = False  # it is torch's own, and keeps no tensor where other code can get it
    reads_nothing: bool = False  # it reads only shapes, as `zeros_like` does
    ignored: bool = False  # it neither writes, saves nor makes a view
    trivial: bool = False  # ignored, and never warns, so it needs no caller's frame

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        picked = self.written_arguments(args, kwargs) if self.written_arguments else []
        if kwargs:
            picked += first_argument(args, kwargs) if kwargs.get("inplace") else []
            picked += map(kwargs.get, self.outs)
        return tensors_in(picked) if picked else picked

    def factors(self, tensors: list[Tensor]) -> list[Tensor]:
        """Leave out a bias, which this call's own backward never reads."""
        return tensors[:2] if self.name.startswith(("linear", "conv")) else tensors


def _each(names: str, *how: Any, **traits: Any) -> dict[str, Effect]:
    return {name: Effect(name.split(":")[-1], *how, **traits) for name in names.split()}


def _norms(names: str, at: int, flag: str = "") -> dict[str, Effect]:
    return _each(names, _statistics(at, flag), "statistics")


_OPERATORS = "add sub mul div truediv floordiv mod pow matmul and or xor lshift rshift"
_REFILLS = "copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ _foreach_copy_ _foreach_zero_"
# By name, or by "module:name" where two functions share one.
_KNOWN = {
    **_each("__setitem__", first_argument, "assignment"),
    **_each("data.__set__", first_argument, "rebind", rebinds=True),
    **_each("set_ resize_ resize_as_", first_argument, rebinds=True),
    **_each(_REFILLS, first_argument, "refill"),
    **_each(" ".join(f"__i{name}__" for name in _OPERATORS.split()), first_argument, "operator"),
    # These write, and do not declare it.
    **_each("embedding embedding_bag", _renormed),
    **_each("rrelu_with_noise", _noise),  # a newer torch does
    **_norms("torch.nn.functional:batch_norm", 1, "training"),
    **_norms("torch.nn.functional:instance_norm", 1, "use_input_stats"),
    **_norms("batch_norm native_batch_norm cudnn_batch_norm miopen_batch_norm", 3, "training"),
    **_norms("_native_batch_norm_legit _batch_norm_impl_index", 3, "training"),
    **_norms("instance_norm", 3, "use_input_stats"),
    **_norms("batch_norm_gather_stats batch_norm_gather_stats_with_counts", 3),
    **_norms("_batch_norm_with_update", 3),
    **_norms("batch_norm_update_stats", 1),
    **_each("numpy __array__ __dlpack__ __cuda_array_interface__", shares="array"),
    **_each("untyped_storage storage data_ptr", shares="pointer"),
    # These change no value, whatever they declare.
    **_each("data T mT H mH real imag requires_grad_ share_memory_ detach_ rename_"),
    **_each("record_stream retain_grad _coalesced_"),
    # A backward is recorded where it enters the engine.
    **_each("backward grad", ignored=True),
    **_each("dim size numel stride is_floating_point is_contiguous", ignored=True, trivial=True),
    **_each("__len__ __hash__ is_complex _set_grad_enabled", ignored=True, trivial=True),
    **_each("grad.__set__", ignored=True),
}


@lru_cache(maxsize=4096)
def effect_of(func: Callable[..., Any]) -> Effect:
    # An operator's overload is called "add_.Tensor".
    name = getattr(func, "__name__", "").split(".")[0]
    if name in ("__get__", "__set__"):
        holder = getattr(func, "__self__", None)
        attribute = getattr(getattr(holder, "fget", holder), "__name__", "")
        if name == "__get__":
            known = _KNOWN.get(attribute) if attribute != "grad" else None  # not `autograd.grad`
            return known or Effect(attribute, ignored=True, trivial=True)
        name = f"{attribute}.{name}"
    schemas, namespace = _schemas(func, name)
    shaped = name.endswith("_like") or (name.startswith("new_") and name != "new_tensor")
    effect = Effect(name, reads_nothing=shaped, is_custom_op=namespace not in _TORCHS_OWN)
    known = _KNOWN.get(f"{getattr(func, '__module__', '')}:{name}") or _KNOWN.get(name)
    arguments = (pair for schema in schemas for pair in enumerate(schema.arguments))
    written = [(n, each) for n, each in arguments if each.alias_info and each.alias_info.is_write]
    if known and not effect.is_custom_op:
        effect = known
    elif declared := {(n, each.name) for n, each in written if not each.kwarg_only}:
        effect = replace(effect, written_arguments=_declared(sorted(declared)))
    elif (effect.is_custom_op or not schemas) and name.endswith("_") and not name.endswith("__"):
        effect = replace(effect, written_arguments=first_argument)
    module = getattr(func, "__module__", None) or "torch"
    is_builtin = not effect.is_custom_op and module.partition(".")[0] == "torch"
    return replace(
        effect,
        is_builtin=is_builtin,
        outs=tuple({"out", *(e.name for _, e in written if e.kwarg_only)}),
    )


def _declared(arguments: list[tuple[int, str]]) -> _ArgumentPicker:
    # Python's functions call `self` "input".
    arguments += [(n, "input") for n, name in arguments if name == "self"]
    positions, names = sorted({n for n, _ in arguments}), {name for _, name in arguments}

    def pick(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        found = [args[n] for n in positions if n < len(args)]
        return found + [kwargs[name] for name in names.intersection(kwargs)] if kwargs else found

    return pick


def _schemas(func: Any, name: str) -> tuple[list[Any], str]:
    """Give the schemas that a call may have, and their namespace. A Python function has none."""
    if isinstance(func, torch._ops.OpOverload):
        return [func._schema], func.namespace
    namespace, is_packet = "aten", isinstance(func, torch._ops.OpOverloadPacket)
    if is_packet:
        namespace = func._qualified_op_name.partition("::")[0]
    elif isinstance(func, FunctionType) or not name.isidentifier():
        return [], namespace
    found = torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
    # TorchScript's own overloads, such as sorting a list, have no kernel.
    names = (f"{each.name}.{each.overload_name}".rstrip(".") for each in found)
    kernels = map(torch._C._dispatch_has_kernel, names)
    return [each for each, has_kernel in zip(found, kernels, strict=True) if has_kernel], namespace
