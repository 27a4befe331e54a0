"""Judge, from the source alone, whether giving a variable a new tensor can replace a write."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from autograd_lab._edits import syntax
from autograd_lab._edits.fault import Site
from autograd_lab._edits.source import Source

Verdict = Literal[
    "safe",
    "argument",  # the caller's tensor no longer changes, but the caller takes a result
    "shared",  # another name may go on holding the old tensor
    "lost",  # nothing would read the new tensor
]


def written(site: Site) -> Any:
    """Give the expression that a site writes to, if it says."""
    node = site.node
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return node
    if out := syntax.keyword(node, "out"):
        return out.value
    if syntax.is_in_place(node):
        return syntax.aliased(node)
    return None


def judge(site: Site, target: ast.expr) -> Verdict:
    if not isinstance(target, ast.Name):
        return "safe"  # whoever holds the object or the list sees it
    name, scope = target.id, site.scope
    if site.statement is None:
        return "lost"
    declared = any(name in getattr(each, "names", ()) for each in ast.walk(scope))
    is_global = declared or isinstance(scope, ast.Module)
    made = last_assignment(site, name)
    is_argument = name in _arguments(scope)
    if not (is_global or is_argument or made) or not (is_global or _is_read_later(site, name)):
        return "lost"
    if made is None and is_argument:
        returns = any(isinstance(n, ast.Return | ast.Yield) and n.value for n in ast.walk(scope))
        return (
            "argument" if returns and not (site.caller and site.caller.is_statement) else "shared"
        )
    if isinstance(made, ast.For) or (made and syntax.may_be_shared(made.value)):
        return "shared"
    return "shared" if _is_stored(site, name) else "safe"


def has_bystander(site: Site, given: ast.expr, sources: Sequence[Source]) -> bool:
    """Say whether other code may count on a write, if this site's tensor no longer takes it.

    A run shows only the code that ran, so this looks at all that is written.
    """
    name = syntax.dotted(syntax.base(given))
    if not name or site.statement is None:
        return False
    if _is_stored(site, name):
        return True
    made = last_assignment(site, name)
    if isinstance(made, ast.For):
        return True
    if made is not None:
        other = syntax.base(made.value)
        return syntax.dotted(other) != name and is_used_after(site, other)
    if name not in _arguments(site.scope):
        return False
    function = getattr(site.scope, "name", "")
    uses = ((s, call) for s in sources for call in syntax.calls(s.tree, function))
    if any(isinstance(s.parent(call), ast.Expr) for s, call in uses):
        return True
    caller = site.caller
    return caller is not None and any(
        is_used_after(caller, each) or has_bystander(caller, each, sources)
        for each in _passed_as(name, site.scope, caller.node)
    )


def is_used_after(site: Site, given: ast.expr) -> bool:
    """Say whether a variable, or an object, still has this tensor after the site's statement."""
    held, statement = syntax.base(given), site.statement
    if not isinstance(held, ast.Name):
        return bool(syntax.dotted(held))
    if statement is None or (isinstance(statement, ast.Assign) and held.id in _bound(statement)):
        return False
    for each in syntax.simple_statements(site.scope.body):
        if each.lineno > statement.lineno:
            if held.id in syntax.reads(each):
                return True
            is_beside = each in site.source.block(statement)
            if is_beside and isinstance(each, ast.Assign) and held.id in _bound(each):
                return False
    return False


def _passed_as(name: str, function: Any, call: Any) -> list[ast.expr]:
    if given := syntax.keyword(call, name):
        return [given.value]
    names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
    pairs = zip(names, getattr(call, "args", ()), strict=False)
    return [given for each, given in pairs if each == name]


def last_assignment(site: Site, name: str) -> Any:
    """Give the `=` or the `for` that last bound a variable before this site, if any."""
    found = [
        node
        for node in ast.walk(site.scope)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.For)
        and node.lineno <= site.node.lineno
        and node is not site.statement
        and site.source.scope(node) is site.scope
        and name in _bound(node)
    ]
    return max(found, key=site.source.span, default=None)


def _bound(node: Any) -> set[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    names = (each for target in targets for each in ast.walk(target))
    return {n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _arguments(scope: ast.AST) -> set[str]:
    arguments = ast.walk(scope.args) if hasattr(scope, "args") else ()
    return {each.arg for each in arguments if isinstance(each, ast.arg)}


def _is_read_later(site: Site, name: str) -> bool:
    statement = site.statement
    if any(name in syntax.reads(n) and name not in _targets(n) for n in site.loops):
        return True
    end = site.source.span(statement)[1]
    uses = (n for n in ast.walk(site.scope) if isinstance(n, ast.Name) and n.id == name)
    return any(site.source.span(each)[0] >= end for each in uses)


def _targets(loop: ast.For | ast.While) -> set[str]:
    return _bound(loop) if isinstance(loop, ast.For) else set()


def _is_stored(site: Site, name: str) -> bool:
    """Say whether an earlier line keeps the tensor, or a view of it, under another name."""
    made = last_assignment(site, name)
    for node in ast.walk(site.scope):
        if isinstance(node, ast.stmt) and node.lineno < site.node.lineno:
            if isinstance(node, ast.Assign) and node is made and len(node.targets) > 1:
                return True
            if made and node.lineno < made.lineno and not syntax.may_be_shared(_given(made)):
                continue  # it kept an earlier tensor
            if any(syntax.dotted(syntax.base(part)) == name for part in _kept(node, name)):
                return True
    return False


def _given(made: Any) -> ast.expr:
    return made.iter if isinstance(made, ast.For) else made.value


def _kept(statement: Any, name: str) -> Iterator[ast.expr]:
    """Give what a statement puts in another variable, or hands to a call such as `append`."""
    if isinstance(statement, ast.Assign) and name not in _bound(statement):
        yield from _contents(statement.value)
    elif syntax.called(statement) not in ("", "print") and not syntax.is_in_place(statement.value):
        for each in [*statement.value.args, *(each.value for each in statement.value.keywords)]:
            yield from _contents(each)


def _contents(node: Any) -> Iterator[ast.expr]:
    parts = getattr(node, "elts", None) or getattr(node, "values", None)
    called = syntax.called(node)
    # A class, such as a namedtuple or a distribution, keeps what it is given.
    if called == "dict" or (called[:1].isupper() and called[1:2].islower()):
        parts = [*node.args, *(each.value for each in node.keywords)]
    if parts is None:
        yield node
    for part in parts or ():
        yield from _contents(part)
