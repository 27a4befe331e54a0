"""Find the libraries that some code uses, itself or through the parts of the package that it uses.

Names are followed one definition at a time, so that `timeline` does not count as `draw` for
sharing its file, nor `speed.race` as `speed.compare`.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from book_tools import ROOT

_PACKAGE = "autograd_lab"
_LOADERS = ("require", "import_module")

# For each name that a file binds: its definitions, and the dotted names that it is imported from.
_Scope = dict[str, list[ast.AST | str]]


def libraries(source: str) -> set[str]:
    """Give the top-level names of the modules, the standard library's among them."""
    tree = ast.parse(source)
    found: set[str] = set()
    pending = [*_uses(tree, "", {})]
    seen: set[str] = set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            if name.split(".")[0] == _PACKAGE:
                pending += _follow(name)
            else:
                found.add(name.split(".")[0])
    return found - {""}


def _follow(name: str) -> Iterator[str]:
    """Give the dotted names that a dotted name in the package depends on."""
    module, *attributes = name.split(".")
    while attributes and _file(f"{module}.{attributes[0]}"):
        module += f".{attributes.pop(0)}"
    package, scope = _read(module)
    # The libraries that a file imports at its top load, whichever part of it is used.
    imported = [each for bound in scope.values() for each in bound if isinstance(each, str)]
    yield from (each for each in imported if not each.startswith(_PACKAGE))
    for each in scope.get(attributes[0], []) if attributes else []:
        if isinstance(each, str):
            yield ".".join([each, *attributes[1:]])
        else:
            yield from _uses(each, package, {key: f"{module}.{key}" for key in scope})


def _uses(definition: ast.AST, package: str, outer: dict[str, str]) -> Iterator[str]:
    """Give the dotted names in `definition`. `outer` has the dotted name of each global."""
    inner = [pair for node in ast.walk(definition) for pair in _imports(node, package)]
    yield from (origin for _, origin in inner)
    origins = outer | dict(inner)
    for node in ast.walk(definition):
        match node:
            case ast.Call(ast.Name(loader), [ast.Constant(str(module)), *_]) if loader in _LOADERS:
                yield module
            case ast.Name(name) if name in origins:
                yield origins[name]
            case ast.Attribute(ast.Name(name), attribute) if name in origins:
                yield f"{origins[name]}.{attribute}"


def _imports(node: ast.AST, package: str) -> list[tuple[str, str]]:
    """Give each name that an import statement binds, with the dotted name that it stands for."""
    match node:
        case ast.Import(names):
            return [(each.asname or each.name, each.name) for each in names]
        case ast.ImportFrom(module, names, level):
            origin = resolve_name("." * level + (module or ""), package)
            return [(each.asname or each.name, f"{origin}.{each.name}") for each in names]
    return []


def _scope(tree: ast.Module, package: str) -> _Scope:
    scope: _Scope = defaultdict(list)
    pending: list[ast.AST] = [tree]
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name) | ast.ClassDef(name):
                scope[name].append(node)
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                scope[name].append(node)
            case _:
                for name, origin in _imports(node, package):
                    scope[name].append(origin)
                pending += ast.iter_child_nodes(node)
    return scope


@cache
def _file(module: str) -> Path | None:
    stem = ROOT.joinpath("src", *module.split("."))
    return next((p for p in (stem / "__init__.py", stem.with_suffix(".py")) if p.exists()), None)


@cache
def _read(module: str) -> tuple[str, _Scope]:
    path = _file(module)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return package, _scope(ast.parse(path.read_text(encoding="utf-8")), package)
