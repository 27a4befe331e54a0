"""Describe the public surface, and say where one description breaks an earlier one.

Objects go by the expression that gives them to a user, never by their class, and annotations are
left out. So a private class may move or change its name.
"""

import contextlib
import importlib
import inspect
import re
import subprocess
import sys
from collections.abc import Sequence
from inspect import Parameter

import torch
from torch import nn

import autograd_lab
from autograd_lab import book, fixed, mini

COMMANDS = ("run", "assign", "grade")
_PROTOCOLS = re.compile(r"__(bool|call|enter|exit|[gs]etitem|len|neg|[ir]?(add|mul|matmul|sub))__")
_LITERALS = (type(None), bool, int, float, str, tuple)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def faulty_trace():
    """Trace one silent fault, and one that raises inside a library's layer."""
    layer, x = nn.Sigmoid(), torch.ones(3, requires_grad=True)
    with autograd_lab.trace() as seen, contextlib.suppress(RuntimeError):
        y = x.exp()
        y.data.mul_(2)
        y.sum().backward()
        z = layer(x)
        z += 1
        z.sum().backward()
    return seen


def _failure():
    with book.fails(ValueError, "no") as failure:
        raise ValueError("no")
    return failure


def _loss():
    return torch.ones(2, requires_grad=True).exp().sum()


OBJECTS = {
    "trace()": faulty_trace,
    "trace().findings[0]": lambda: faulty_trace().findings[0],
    "trace().findings[0].saved": lambda: faulty_trace().findings[0].saved,
    "trace().findings[0].writes[0]": lambda: faulty_trace().findings[0].writes[0],
    "draw()": lambda: autograd_lab.draw(_loss()),
    "timeline()": lambda: autograd_lab.timeline(faulty_trace()),
    "saved_tensors()": lambda: autograd_lab.saved_tensors(_loss()),
    "saved_tensors()[0]": lambda: autograd_lab.saved_tensors(_loss())[0],
    "verdict()": lambda: autograd_lab.verdict(torch.sin, torch.ones(1)),
    "check()": lambda: autograd_lab.check("chart-1", {}),
    "book.fails()": _failure,
    "fixed.Chart()": lambda: fixed.Chart(2),
    "fixed.FDS()": lambda: fixed.FDS(2),
    "fixed.TreeLSTM()": lambda: fixed.TreeLSTM(2, 2),
    "fixed.TreePlan()": lambda: fixed.TreePlan([(0, 1)], 2),
    "mini.Tensor()": lambda: mini.Tensor([1.0]),
}


def resolve(name):
    return OBJECTS[name]() if name in OBJECTS else importlib.import_module(name)


def describe(owner, names):
    """Give each name's signature, or "" if it has none. A class brings its members."""
    found = {}
    for name in names:
        if name not in _members(owner):
            continue
        value = inspect.getattr_static(owner, name, None)
        if inspect.ismodule(owner) or isinstance(value, classmethod | staticmethod):
            value = getattr(owner, name)
        is_class = inspect.isclass(value)
        is_function = inspect.isfunction(value) or inspect.ismethod(value)
        found[name] = _signature(value) if is_class or is_function else ""
        if is_class:
            members = describe(value, public(value))
            found.update({f"{name}.{member}": each for member, each in members.items()})
    return found


def _members(owner):
    return {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}


def public(owner):
    """List an object's or a class's public members, but for those that it has from others."""
    kind = owner if inspect.isclass(owner) else type(owner)
    bases = [each for each in (nn.Module(), (), object()) if issubclass(kind, type(each))]
    names = _members(owner) - {name for base in bases for name in dir(base)}
    names |= {"forward"} if issubclass(kind, nn.Module) else set()
    names -= {"count", "index"} if issubclass(kind, Sequence) else set()
    return sorted(n for n in names if not n.startswith("_") or _PROTOCOLS.fullmatch(n))


def _signature(function):
    def bare(each):
        plain = each.default is each.empty or type(each.default) in _LITERALS
        return each.replace(annotation=each.empty, default=each.default if plain else ...)

    return str(inspect.Signature([*map(bare, inspect.signature(function).parameters.values())]))


def _parameters(signature):
    return inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters


def accepts(new, old):
    """Tell whether each call that fitted the signature `old` means the same to `new`."""
    if not old or not new:
        return not old
    before, after = _parameters(old), _parameters(new)
    positional = [each for each in after.values() if each.kind in _POSITIONAL]
    matched = set()
    for n, each in enumerate(before.values()):
        if each.kind in _VARIADIC:
            moved = each.kind == each.VAR_POSITIONAL and len(positional) != n
            if moved or all(other.kind != each.kind for other in after.values()):
                return False
            continue
        at_position = positional[n] if n < len(positional) else None
        now = at_position if each.kind == each.POSITIONAL_ONLY else after.get(each.name)
        if now is None or now.kind not in (each.kind, each.POSITIONAL_OR_KEYWORD):
            return False
        if each.kind in _POSITIONAL and now is not at_position:
            return False
        if each.default is not each.empty and now.default != each.default:
            return False
        matched.add(now.name)
    added = [each for each in after.values() if each.name not in matched]
    return all(each.kind in _VARIADIC or each.default is not each.empty for each in added)


def command(*arguments):
    argv = [sys.executable, "-m", "autograd_lab", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def flags(name):
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", command(name, "--help"))))


def keys(value, path=""):
    """List every key of a JSON document by its path, with the type of what it holds."""
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys(each, f"{path}.{name}")}
    if isinstance(value, list):
        return {path, *(key for each in value for key in keys(each, f"{path}[]"))}
    return {path} if value is None else {path, f"{path}: {type(value).__name__}"}
