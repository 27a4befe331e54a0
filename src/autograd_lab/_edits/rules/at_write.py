"""Edits that keep the write away from the saved tensor."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autograd_lab._edits import rebinding, syntax
from autograd_lab._edits.edit import Edit
from autograd_lab._edits.fault import Fault, Site
from autograd_lab._edits.methods import HAS_TWIN
from autograd_lab._edits.source import Change, Source

_LOOSEST_FIRST = (
    (ast.BitOr,),
    (ast.BitXor,),
    (ast.BitAnd,),
    (ast.LShift, ast.RShift),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.MatMult, ast.Div, ast.FloorDiv, ast.Mod),
    (ast.Pow,),
)
_PRECEDENCE = {kind: n for n, kinds in enumerate(_LOOSEST_FIRST) for kind in kinds}
_LOOSER_STILL = (ast.BoolOp, ast.Compare, ast.IfExp, ast.Lambda, ast.NamedExpr, ast.Tuple)
_MOST_LAYERS = 8


def drop_inplace_flag(fault: Fault) -> Iterator[Edit]:
    """Drop `inplace=True` from the call, or from where the layer is made.

    - drop = nn.Dropout(0.3, inplace=True)
    + drop = nn.Dropout(0.3)
    """
    for write, site in fault.writes:
        layer = write.place.layer
        if write.manner != "flag" and not fault.is_refusal:
            continue
        edit = partial(Edit, has_bystander=_counts_on_flag(fault, site))
        if change := _without_flag(site.source, site.node):
            yield edit("drop `inplace=True`", [change])
        made = [(s, call) for s in fault.sources for call in syntax.calls(s.tree, layer) if layer]
        found = [(_resemblance(s, c, site), _without_flag(s, c)) for s, c in made]
        ranked = sorted(((n, change) for n, change in found if change), key=lambda pair: -pair[0])
        for n, (score, change) in enumerate(ranked[:_MOST_LAYERS]):
            is_clear = n == 0 and all(score > other for other, _ in ranked[1:])
            yield edit(f"drop `inplace=True` from the {layer}", [change], is_likely=is_clear)
        if len(ranked) > 1:
            yield edit(f"drop `inplace=True` from each {layer}", [change for _, change in ranked])


def _counts_on_flag(fault: Fault, site: Site) -> bool:
    """Say whether this call, or another of the same layer, may be there for its write."""
    name, place, sites = syntax.called(site.node), site.location, [site]
    if place.layer:
        # A layer deep inside the module that is called does not write to that call's argument.
        if place.module and not place.module.removesuffix(".0").endswith(name):
            return False
        sites += [Site(site.source, n, place, None) for n in syntax.calls(site.source.tree, name)]
    return any(_is_left_behind(fault, s, getattr(s.node, "args", [])[:1]) for s in sites)


def _without_flag(source: Source, call: Any) -> Change | None:
    if flag := syntax.keyword(call, "inplace"):
        return source.remove_argument(call, flag)
    last = getattr(call, "args", [])[-1:]
    # The last True of `F.dropout(x, p, True)` is `training`.
    if (
        last
        and syntax.is_true(last[0])
        and (len(call.args) > 3 or "dropout" not in syntax.called(call))
    ):
        return source.remove_argument(call, last[0])
    return None


def _resemblance(source: Source, call: ast.Call, site: Site) -> int:
    """Score a layer's construction by how well it fits the path of the layer that wrote."""
    *_, owner, name = ["", *site.location.module.split(".")]
    parent = source.parent(call)
    statement = next((n for n in source.ancestors(call) if isinstance(n, ast.stmt)), call)
    targets = {each.rpartition(".")[2] for each in syntax.assigns(statement)}
    is_at_index = name.isdigit() and getattr(parent, "args", [])[int(name) :][:1] == [call]
    in_class = source.parent(source.scope(call)) is site.source.parent(site.scope)
    return 2 * (name in targets or is_at_index) + (owner in targets) + in_class


def switch_layer_off_inplace(fault: Fault) -> Iterator[Edit]:
    """Turn the flag off on a layer that a library made.

    + net.get_submodule("2").inplace = False
    """
    for write, site in fault.writes:
        if write.manner != "flag" or not write.place.layer or not site.statement:
            continue
        name = syntax.dotted(getattr(site.node, "func", None))
        _, found, path = f".{write.place.module}.".partition(f".{name.rpartition('.')[2]}.")
        if not name or not found:
            continue
        path = path.rstrip(".")
        by_dots = all(part.isidentifier() for part in path.split("."))
        layer = f"{name}.{path}" if by_dots else f'{name}.get_submodule("{path}")' if path else name
        line, made = f"{layer}.inplace = False", rebinding.last_assignment(site, name)
        if isinstance(made, ast.Assign):
            change = site.source.insert_after(made, line)
        else:
            change = site.source.insert_before(site.statement, line)
        label = f"turn `inplace` off on that {write.place.layer}"
        yield Edit(label, [change], has_bystander=_counts_on_flag(fault, site))


def out_of_place_operator(fault: Fault) -> Iterator[Edit]:
    """Spell `+=` and its kin out.

    - hidden += skip
    + hidden = hidden + skip
    """
    # `x[i] += y` is still a write when spelt out, unless `x` is a list.
    stores = {write.line for write, _ in fault.writes if write.manner == "assignment"}
    for write, site in fault.writes:
        node = site.node
        if isinstance(node, ast.AugAssign) and write.line not in stores:
            target = node.target
            if isinstance(target, ast.Subscript) and isinstance(
                target.slice, ast.Slice | ast.Tuple
            ):
                continue
            if not syntax.dotted(target).endswith(".data"):
                change = site.source.replace(node, spelt_out(site.source, node, target))
                yield from _rebind(fault, site, target, [change])


def spelt_out(source: Source, node: ast.AugAssign, target: ast.expr) -> str:
    rest = source.text[source.span(node.target)[1] : source.span(node)[1]]
    operator, gap, value = re.split(r"=([ \t]*)", rest, maxsplit=1)
    inner = node.value
    is_looser = isinstance(inner, _LOOSER_STILL) or (
        isinstance(inner, ast.BinOp) and _PRECEDENCE[type(inner.op)] <= _PRECEDENCE[type(node.op)]
    )
    is_bracketed = value != source.code(inner) and value.startswith("(")
    if is_looser and not is_bracketed:
        value = f"({value})"
    name = source.code(target)
    return f"{name}{gap}={gap}{name}{gap}{operator.strip()}{gap}{value}"


def out_of_place_method(fault: Fault) -> Iterator[Edit]:
    """Call the twin that has no underscore.

    - share.clamp_(max=0.3)
    + share = share.clamp(max=0.3)
    """
    for _, site in fault.writes:
        source, node = site.source, site.node
        if syntax.called(node) not in HAS_TWIN or not isinstance(node.func, ast.Attribute):
            continue
        # Of `x.mul_(a).add_(b)`, only the first call need change.
        whole = node
        while syntax.is_in_place(outer := source.parent(source.parent(whole))):
            if syntax.aliased(outer) is not whole:
                break
            whole = outer
        end = source.span(node.func)[1]
        changes, target = [Change(source, end - 1, end, "")], syntax.aliased(node)
        if target is None:
            continue
        if not isinstance(source.parent(whole), ast.Expr):
            # The result is used, but so may be the tensor that is no longer written.
            name = syntax.dotted(syntax.base(target))
            is_kept = name and name not in syntax.assigns(ast.Tuple(_targets(site.statement)))
            is_likely = not is_kept or rebinding.judge(site, syntax.base(target)) == "lost"
            label = f"call `{syntax.called(node)[:-1]}`, which makes a new tensor"
            is_watched = _is_left_behind(fault, site, [target])
            yield Edit(label, changes, is_likely=is_likely, has_bystander=is_watched)
        elif _can_rebind(target):
            start = source.span(whole)[0]
            changes.append(Change(source, start, start, f"{source.code(target)} = "))
            yield from _rebind(fault, site, target, changes)


def _targets(statement: Any) -> list[ast.expr]:
    return getattr(statement, "targets", [])


def make_instead_of_refill(fault: Fault) -> Iterator[Edit]:
    """Make a new tensor where an old one is filled again.

    - labels.fill_(0.1)
    + labels = torch.full_like(labels, 0.1)
    """
    for _, site in fault.writes:
        source, node = site.source, site.node
        maker = {"zero_": "zeros_like", "fill_": "full_like"}.get(syntax.called(node))
        target = maker and syntax.receiver(node)
        if target and site.is_statement and _can_rebind(target):
            arguments = ", ".join(map(source.code, [target, *node.args]))
            line = f"{source.code(target)} = {source.torch}.{maker}({arguments})"
            yield from _rebind(
                fault, site, target, [source.replace(node, line), *source.import_torch()]
            )


def return_instead_of_out(fault: Fault) -> Iterator[Edit]:
    """Take the result, and drop `out=`.

    - torch.mul(scale, 0.9, out=scale)
    + scale = torch.mul(scale, 0.9)
    """
    for _, site in fault.writes:
        source = site.source
        if (out := syntax.keyword(site.node, "out")) and _can_rebind(out.value):
            changes = [source.remove_argument(site.node, out)]
            if site.is_statement:
                start = source.span(site.node)[0]
                changes.append(Change(source, start, start, f"{source.code(out.value)} = "))
                yield from _rebind(fault, site, out.value, changes)
            else:
                is_watched = _is_left_behind(fault, site, [out.value])
                yield Edit("drop `out=`", changes, has_bystander=is_watched)


def masked_fill_instead_of_assignment(fault: Fault) -> Iterator[Edit]:
    """Fill through a mask with `masked_fill`.

    - share[share < 0.2] = 0
    + share = share.masked_fill(share < 0.2, 0)
    """
    for _, site in fault.writes:
        target = getattr(site.node, "value", None)
        if target and _can_rebind(target) and (line := as_masked_fill(site, target)):
            yield from _rebind(fault, site, target, [site.source.replace(site.statement, line)])


def as_masked_fill(site: Site, target: ast.expr) -> str:
    """Only a mask made from the tensor itself is sure to have its shape."""
    source, node, statement = site.source, site.node, site.statement
    if not isinstance(node, ast.Subscript) or _targets(statement) != [node]:
        return ""
    name, mask, value = source.code(target), node.slice, statement.value
    is_mask = isinstance(mask, ast.Compare) and name in syntax.reads(mask)
    is_number = re.fullmatch(r"-?[\d.e-]+|-?float\(.*\)|len\(\w+\)", source.code(value))
    if not (is_mask and is_number) or any(isinstance(n, ast.Subscript) for n in ast.walk(mask)):
        return ""
    return f"{name} = {name}.masked_fill({source.code(mask)}, {source.code(value)})"


def assign_instead_of_data(fault: Fault) -> Iterator[Edit]:
    """Assign to the attribute, not to its `.data`.

    - self.scale.data = self.scale * 0.9
    + self.scale = self.scale * 0.9
    """
    for write, site in fault.writes:
        if write.manner == "rebind" and isinstance(site.node, ast.Attribute):
            target = site.node.value
            if isinstance(site.statement, ast.Assign) and _can_rebind(target):
                change = site.source.replace(site.node, site.source.code(target))
                yield from _rebind(fault, site, target, [change])


def copy_where_aliased(fault: Fault) -> Iterator[Edit]:
    """Copy where the written variable was given the saved tensor's memory.

    - shown = chance.detach()[0]
    + shown = chance.detach()[0].clone()
    """
    for write, site in fault.writes:
        name = syntax.dotted(syntax.base(rebinding.written(site)))
        names = [name] if name else map(syntax.dotted, syntax.operands(site.node))
        for made in (rebinding.last_assignment(site, each) for each in names if each):
            if not isinstance(made, ast.Assign) or not isinstance(made.targets[0], ast.Name):
                continue
            if syntax.may_be_shared(made.value):
                # A view that is written so as to change its base must stay a view.
                is_aside = bool(syntax.calls(made.value, "detach", "numpy"))
                is_array = write.manner == "foreign" and syntax.calls(made.value, "numpy")
                change = site.source.call_method(made.value, "copy()" if is_array else "clone()")
                label = f"give `{made.targets[0].id}` memory of its own"
                is_watched = not is_aside and _is_left_behind(fault, site, [made.value])
                yield Edit(label, [change], is_likely=is_aside, has_bystander=is_watched)


def clone_before_write(fault: Fault) -> Iterator[Edit]:
    """Write to a copy. It is made outside any loop that does not save it again.

    + share = share.clone()
    """
    for write, site in fault.writes:
        for each in site.stack:
            written = rebinding.written(each) if each is site else None
            # A helper that returns nothing is called for what it does to its arguments.
            targets = [written] if written else syntax.operands(each.node) * each.is_statement
            for target in map(syntax.base, targets):
                if not _can_rebind(target) or not each.statement:
                    continue
                name = each.source.code(target)
                line = f"{name} = {name}.{'copy' if write.manner == 'foreign' else 'clone'}()"
                for place in _places_for_copy(fault, each, name):
                    changes = [each.source.insert_before(place, line)]
                    for edit in _rebind(
                        fault, each, target, changes, f"write to a copy of `{name}`"
                    ):
                        is_likely = edit.is_likely and bool(written) and write.manner != "foreign"
                        yield replace(edit, is_likely=is_likely)


def _places_for_copy(fault: Fault, site: Site, name: str) -> list[ast.stmt]:
    saves = fault.save.stack if fault.save else []
    made = rebinding.last_assignment(site, name)
    outside = [
        loop
        for loop in site.loops
        if not any(each.is_in(loop) for each in saves) and made not in ast.walk(loop)
    ]
    return [*outside[-1:], site.statement]


def clone_argument(fault: Fault) -> Iterator[Edit]:
    """Hand a copy to the function or layer that writes to its argument.

    - out = library.rescale(hidden)
    + out = library.rescale(hidden.clone())
    """
    is_state = fault.is_of_weight or fault.cause in ("statistics", "sync")
    for _, site in [] if is_state else fault.writes:
        for each in site.stack:
            if not isinstance(each.node, ast.Call) or each.is_statement:
                continue
            given = [n for n in syntax.operands(each.node) if syntax.may_be_shared(n)]
            if each is not site or not syntax.is_in_place(each.node):
                given = [node for node in given if node is not syntax.receiver(each.node)]
            for node in given:
                label = f"pass a copy of `{each.source.code(node)}`"
                change = each.source.call_method(node, "clone()")
                is_likely = each is site and len(given) == 1
                is_watched = _is_left_behind(fault, each, [node])
                yield Edit(label, [change], is_likely=is_likely, has_bystander=is_watched)


def _can_rebind(target: ast.AST) -> bool:
    return bool(syntax.dotted(target)) and not syntax.aliased(target)


def _rebind(
    fault: Fault, site: Site, target: ast.expr, changes: Sequence[Change], label: str = ""
) -> Iterator[Edit]:
    """Give the edit, unless the new tensor would be lost or a parameter would be replaced."""
    verdict, name = rebinding.judge(site, target), site.source.code(target)
    if verdict == "lost" or fault.is_of_weight:
        return
    meaning = f"The caller's tensor no longer changes with `{name}`." * (verdict == "argument")
    label = label or f"make a new tensor for `{name}`"
    is_watched = rebinding.has_bystander(site, target, fault.sources)
    yield Edit(label, changes, meaning, verdict != "shared", is_watched)


def _is_left_behind(fault: Fault, site: Site, given: Sequence[ast.expr | None]) -> bool:
    """Say whether other code may use an argument that a call no longer writes to."""
    return any(
        rebinding.is_used_after(site, each) or rebinding.has_bystander(site, each, fault.sources)
        for each in filter(None, given)
    )
