"""Edits that change the algorithm. Only its author can say which was meant."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from autograd_lab._edits import rebinding, syntax
from autograd_lab._edits.edit import Edit
from autograd_lab._edits.fault import Fault, Order, Site
from autograd_lab._edits.methods import HAS_TWIN
from autograd_lab._edits.rules import at_write, moves
from autograd_lab._edits.source import Change, Source


def record_hidden_write(fault: Fault) -> Iterator[Edit]:
    """Make the write one that autograd records.

    - hidden.data[hidden.abs() < 0.4] = 0
    + hidden = hidden.masked_fill(hidden.abs() < 0.4, 0)
    """
    for _, site in fault.writes if fault.is_hidden else ():
        source, statement = site.source, site.statement
        target = syntax.base(rebinding.written(site))
        name = syntax.dotted(target)
        if not name or not statement or not source.stands_alone(statement):
            continue
        lines = _recorded(site, target)
        block = source.parent(statement)
        if isinstance(block, ast.With) and syntax.calls(block.items[0], "no_grad"):
            if block.body != [statement]:
                continue
            statement = block
        verdict = rebinding.judge(site, target)
        change = source.replace(statement, f"\n{source.indent(statement)}".join(lines))
        meaning = f"The gradient is that of what the program computes, this write to `{name}` too."
        label = f"let autograd record the write to `{name}`"
        if verdict != "lost":
            yield Edit(label, [change], meaning, is_likely=verdict != "shared")


def _recorded(site: Site, target: ast.expr) -> list[str]:
    source, node, name = site.source, site.node, syntax.dotted(target)
    hidden = (f"{name}.data", f"{name}.detach()")
    is_whole = source.code(rebinding.written(site)) in (name, *hidden)
    lines = [f"{name} = {name}.clone()", source.code(site.statement)]
    if line := at_write.as_masked_fill(site, target):
        lines = [line]
    elif is_whole and isinstance(node, ast.AugAssign):
        lines = [at_write.spelt_out(source, node, target)]
    elif is_whole and isinstance(site.statement, ast.Assign) and node in site.statement.targets:
        lines = lines[1:]
    elif is_whole and site.is_statement and syntax.called(node) in HAS_TWIN:
        method = syntax.called(node)
        lines = [f"{name} = " + source.code(node).replace(f"{method}(", f"{method[:-1]}(", 1)]
    return [line.replace(hidden[0], name).replace(hidden[1], name) for line in lines]


def detach_carried_state(fault: Fault) -> Iterator[Edit]:
    """Cut the graph between the turns of a training loop.

    - loss.backward(retain_graph=True)
    + loss.backward()
    + state = state.detach()
    """
    if not fault.is_carried or fault.backward is None:
        return
    # An LSTM's state is a pair.
    is_pair = bool(fault.save and fault.save.location.layer.startswith("LSTM"))
    for source, last, names in (*_carried_variables(fault.backward), *_carried_attributes(fault)):
        groups = [names, *([name] for name in names if len(names) > 1)]
        for group in groups:
            for as_tuple in (True, False) if is_pair and len(group) == 1 else (False, True):
                form = (
                    "{0} = tuple(part.detach() for part in {0})"
                    if as_tuple
                    else "{0} = {0}.detach()"
                )
                change = source.insert_after(last, *map(form.format, group))
                listed = " and ".join(f"`{name}`" for name in group)
                meaning = (
                    "The values carry over, but no gradient flows back into earlier iterations "
                    "(truncated backpropagation through time)."
                )
                edit = Edit(f"detach {listed} after each iteration", [change], meaning)
                yield from _freeing_graph(fault, edit)


def _carried_variables(backward: Site) -> Iterator[tuple[Source, ast.stmt, list[str]]]:
    """Find what a loop reads before it assigns it, and the backward depends on."""
    for site in backward.stack:
        for loop in site.loops:
            body = list(syntax.simple_statements(loop.body))
            read: set[str] = set()
            assigned: set[str] = set()
            carried: list[str] = []
            feeding = syntax.needed_by([site.statement], body + body)
            for statement in body:
                read |= syntax.reads(statement) - assigned
                if statement in [*feeding, site.statement] and not _is_count(statement):
                    carried += sorted(
                        _rebound(statement) & read, key=site.source.code(statement).find
                    )
                assigned |= _rebound(statement)
            if carried:
                yield site.source, _end_of_turn(site), list(dict.fromkeys(carried))


def _carried_attributes(fault: Fault) -> Iterator[tuple[Source, ast.stmt, list[str]]]:
    """Find the attributes that a method on the way to the save both reads and assigns."""
    for site in fault.save.stack if fault.save else ():
        if not isinstance(site.scope, ast.FunctionDef):
            continue
        stores = {
            name: statement
            for statement in syntax.simple_statements(site.scope.body)
            for name in sorted(syntax.assigns(statement) & syntax.reads(site.scope))
            if name.startswith("self.") and not _is_count(statement)
        }
        for backward in fault.backward.stack if fault.backward and stores else ():
            if site.caller and site.caller.scope is backward.scope and backward.loops:
                callee = syntax.dotted(getattr(site.caller.node, "func", None))
                if owner := callee.removesuffix(f".{site.scope.name}"):
                    names = [owner + name.removeprefix("self") for name in stores]
                    yield backward.source, _end_of_turn(backward), names
        for name, statement in stores.items():
            yield site.source, statement, [name]


def _rebound(statement: ast.stmt) -> set[str]:
    return syntax.assigns(statement) if syntax.called(statement) != "append" else set()


def _is_count(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.AugAssign) and isinstance(statement.value, ast.Constant)
    return is_constant or bool(syntax.calls(statement, "item"))


def _end_of_turn(backward: Site) -> ast.stmt:
    block = backward.source.block(backward.statement)
    return [n for n in block if not isinstance(n, ast.Return | ast.Break | ast.Continue)][-1:][0]


def clear_carried_lists(fault: Fault) -> Iterator[Edit]:
    """Empty the lists that a loss is made from, once it has been used.

    - loss.backward(retain_graph=True)
    + loss.backward()
    + log_probs.clear()
    """
    appends = {call.func for s in fault.sources for call in syntax.calls(s.tree, "append")}
    filled = {syntax.dotted(getattr(each, "value", None)).rpartition(".")[2] for each in appends}
    for site in fault.backward.stack if fault.is_carried and fault.backward else ():
        source, turn = site.source, next(iter(site.loops), site.scope)
        if site.loops and not (fault.save and any(s.is_in(turn) for s in fault.save.stack)):
            continue  # the loop goes over the same results again, as PPO's epochs do
        emptied: list[Any] = [
            n for n in ast.walk(turn) if isinstance(getattr(n, "ctx", None), ast.Store | ast.Del)
        ]
        emptied += [syntax.receiver(call) for call in syntax.calls(turn, "clear")]
        read = [
            syntax.dotted(node)
            for node in ast.walk(turn)
            if _is_load(node) and node.lineno <= site.node.lineno  # type: ignore[attr-defined]
            if source.parent(node) not in appends
        ]
        names = {name for name in read if name and name.rpartition(".")[2] in filled}
        names -= {syntax.dotted(syntax.base(each)) for each in emptied}
        if names and site.statement:
            lines = [f"{name}.clear()" for name in sorted(names)]
            listed = " and ".join(f"`{name}`" for name in sorted(names))
            change = source.insert_after(_end_of_turn(site), *lines)
            meaning = "Each loss is made only of what was added since the last update."
            yield from _freeing_graph(
                fault, Edit(f"empty {listed} after each update", [change], meaning)
            )


def detach_old_result(fault: Fault) -> Iterator[Edit]:
    """Treat what was computed with the old weights as a constant.

    - before = value(states)
    + before = value(states).detach()
    - loss.backward(retain_graph=True)
    + loss.backward()
    """
    for save, backward in fault.saves_beside_backward() if fault.is_of_training else ():
        source = save.source
        earlier = _statements_before(backward)
        others = [each for each in earlier if syntax.calls(each, "backward")]
        # What another loss needs must keep its graph.
        shared = [
            n for each in others for n in syntax.needed_by([each], earlier[: earlier.index(each)])
        ]
        path = _path(save, backward)
        results: set[str] = set()
        for statement in [*path, backward.statement]:
            if statement not in shared:
                uses: list[Any] = [
                    n for n in ast.walk(statement) if _is_load(n) and syntax.dotted(n) in results
                ]
                for node in [*uses, _value(statement)]:
                    if node is not None and node is not _loss_of(statement):
                        yield from _detach(fault, source, node, statement, save, backward)
            if _may_assign_tensors(statement):
                results |= syntax.assigns(statement)


def _may_assign_tensors(statement: Any) -> bool:
    """False for a list that is appended to, and for an object such as `Normal(...)`."""
    called = syntax.called(getattr(statement, "value", None))
    return called != "append" and not called[:1].isupper()


def _detach(
    fault: Fault, source: Source, node: ast.expr, statement: ast.stmt, save: Site, backward: Site
) -> Iterator[Edit]:
    name = syntax.dotted(node) or min(syntax.assigns(statement), default="")
    # Unless the same function runs again, its parameters may be left with no gradient.
    again = [n for loop in backward.loops for n in syntax.calls(loop, syntax.called(save.node))]
    meaning = f"`{name}` is a constant there, and no gradient flows back through it."
    is_likely = bool(again) and save.node not in again and node is _value(statement)
    edit = Edit(f"detach `{name}`", [source.call_method(node, "detach()")], meaning, is_likely)
    yield from _freeing_graph(fault, edit)


def _is_load(node: Any) -> bool:
    return isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)


def _value(statement: Any) -> ast.expr | None:
    if syntax.called(statement) == "append":
        return next(iter(statement.value.args), None)
    is_single = isinstance(statement, ast.Assign) and syntax.dotted(statement.targets[0])
    # A call such as `Normal(...)` gives no tensor.
    return (
        statement.value if is_single and not syntax.called(statement.value)[:1].isupper() else None
    )


def _statements_before(site: Site) -> list[ast.stmt]:
    if site.statement is None:
        return []
    return [
        n for n in syntax.simple_statements(site.scope.body) if n.lineno < site.statement.lineno
    ]


def _path(save: Site, backward: Site) -> list[ast.stmt]:
    """Give the statements that lead from the save to the backward's loss."""
    earlier = _statements_before(backward)
    if save.statement not in earlier:
        return []
    later = earlier[earlier.index(save.statement) + 1 :]
    needed = syntax.needed_by([backward.statement], earlier)
    return [each for each in syntax.fed_by(save.statement, later) if each in needed]


def forward_again(fault: Fault) -> Iterator[Edit]:
    """Compute the loss after the update, or in each iteration.

    - actor_loss = -critic(actor(states)).mean()
    + actor_loss = -critic(actor(states)).mean()
    """
    for save, backward in fault.saves_beside_backward() if fault.is_of_training else ():
        source, path = save.source, _path(save, backward)
        updates = [order.writes[-1] for order in fault.orders if order.source is source]
        loops = [loop for loop in backward.loops if not save.is_in(loop)]
        for boundary in (*updates, *loops):
            old = [each for each in path if each.lineno < boundary.lineno]
            if not old or any(source.block(each) is not source.block(old[0]) for each in old):
                continue
            results = set().union(*map(syntax.assigns, old))
            if isinstance(boundary, ast.For | ast.While) and boundary in loops:
                users = [each for each in boundary.body if syntax.reads(each) & results]
                first, when = next(iter(users), boundary.body[0]), "in each iteration"
            else:
                block = source.block(boundary)
                first, when = (
                    block[block.index(boundary) + 1],
                    f"after {moves.quote(source, boundary)}",
                )
            passed = [
                n for n in _statements_before(backward) if old[0].lineno < n.lineno < first.lineno
            ]
            shared = syntax.needed_by([each for each in passed if each not in old], old)
            if _reads_own_result(shared) or not all(map(source.stands_alone, [*old, first])):
                continue
            lines = source.copy(old, source.indent(first), comments=not shared)
            changes = [
                *source.cut([n for n in old if n not in shared]),
                source.paste_before(first, lines),
            ]
            name = min(syntax.assigns(old[-1]))
            meaning = f"`{name}` and its gradient come from the updated weights."
            yield from _freeing_graph(fault, Edit(f"compute `{name}` {when}", changes, meaning))


def _reads_own_result(statements: Sequence[ast.stmt]) -> bool:
    """Such statements, as `x = f(x)`, give something else when they run twice."""
    inputs: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        inputs |= syntax.reads(statement) - assigned
        assigned |= syntax.assigns(statement)
    return bool(inputs & assigned)


def limit_backward(fault: Fault) -> Iterator[Edit]:
    """Send a loss's gradient only to the parameters that are stepped next.

    - judge_loss.backward()
    + judge_loss.backward(inputs=list(judge.parameters()))
    """
    site = fault.backward
    if not fault.is_of_training or not site or syntax.called(site.node) != "backward":
        return
    if not site.statement or syntax.keyword(site.node, "inputs"):
        return
    source, block = site.source, site.source.block(site.statement)
    steps = [n for n in block[block.index(site.statement) :] if syntax.called(n) == "step"]
    optimizer = syntax.receiver(steps[0].value) if steps else None  # type: ignore[attr-defined]
    for parameters in _parameters_of(source, optimizer) if optimizer else ():
        change = source.add_argument(site.node, f"inputs={parameters}")
        loss = f"`{name}`" if (name := syntax.dotted(site.node.func.value)) else "this loss"
        meaning = f"The gradient of {loss} goes only to what `{syntax.dotted(optimizer)}` updates."
        edit = Edit(f"limit the backward of {loss} with `inputs=`", [change], meaning, False)
        yield edit
        for order in fault.orders:
            if not fault.is_refusal and (moved := moves.writes_moved_after(order, order.backward)):
                label = (
                    f"{edit.label}, and run it before {moves.quote(order.source, order.writes[0])}"
                )
                yield replace(edit, label=label, changes=[change, *moved])


def _parameters_of(source: Source, optimizer: ast.expr) -> Iterator[str]:
    name = source.code(optimizer)
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Assign) and name in syntax.assigns(node):
            for given in getattr(node.value, "args", [])[:1]:
                if syntax.called(given) == "parameters":
                    yield f"list({source.code(given)})"
    owner, _, attribute = name.rpartition(".")
    if attribute == "optimizer" and owner not in ("", "self"):
        yield f"list({owner}.parameters())"
    yield f'[p for group in {name}.param_groups for p in group["params"]]'


def add_losses(fault: Fault) -> Iterator[Edit]:
    """Run one backward for two losses that train the same parameters.

    - fit.backward(retain_graph=True)
    - optimizer.step()
    - penalty.backward()
    + (fit + penalty).backward()
    """
    for order in (o for o in fault.orders if fault.is_of_training and o.has_whole_lines):
        source, last = order.source, order.backward
        earlier = [n for n in order.block[: order.block.index(last)] if _loss_of(n)]
        if not earlier or not (second := _loss_of(last)) or not (first := _loss_of(earlier[-1])):
            continue
        between = order.between(earlier[-1], last)
        updates = [each for each in between if syntax.called(each) in moves.UPDATE_CALLS]
        if _are_repeated(order, updates) and not any(
            syntax.assigns(n) & syntax.reads(first) for n in between
        ):
            total = f"({source.code(first)} + {source.code(second)})"
            start, end = source.span(last)[0], source.span(last.value.func)[1]  # type: ignore[attr-defined]
            changes = [
                *source.cut([earlier[-1], *updates]),
                Change(source, start, end, f"{total}.backward"),
            ]
            yield Edit(
                "add the losses, and run one backward", changes, "One update serves both losses."
            )


def _loss_of(statement: Any) -> ast.expr | None:
    if syntax.called(statement) != "backward":
        return None
    call = statement.value
    is_plain = not call.args and all(each.arg == "retain_graph" for each in call.keywords)
    return syntax.receiver(call) if is_plain else None


def _are_repeated(order: Order, statements: Sequence[ast.stmt]) -> bool:
    others = {ast.dump(each) for each in order.block if each not in statements}
    return all(ast.dump(each) in others for each in statements)


def move_write_after_step(fault: Fault) -> Iterator[Edit]:
    """Change the weights after the optimizer has, as a WGAN clips them.

    - clip(critic)
    + clip(critic)
    """
    for order in fault.orders if fault.is_of_weight and not fault.is_of_training else ():
        steps = [
            n
            for n in order.around(order.backward, 1, *moves.UPDATE_CALLS)
            if syntax.called(n) == "step"
        ]
        if steps and (changes := moves.writes_moved_after(order, steps[0])):
            label = f"move {moves.quote(order.source, order.writes[0])} after the step"
            yield Edit(label, changes, "It acts on the updated weights, which the next pass uses.")


def _freeing_graph(fault: Fault, edit: Edit) -> Iterator[Edit]:
    """Give an edit first without the `retain_graph=True` that it should make needless."""
    site = fault.backward
    if site and site.statement:
        block = site.source.block(site.statement)
        passes = [
            n
            for each in block[: block.index(site.statement) + 1]
            for n in syntax.calls(each, "backward")
        ]
        flags = [(call, syntax.keyword(call, "retain_graph")) for call in passes]
        dropped = [site.source.remove_argument(call, flag) for call, flag in flags if flag]
        if dropped:
            yield replace(edit, changes=[*edit.changes, *dropped])
    yield edit
