"""Edits that put the backward before the write."""

import ast
from collections.abc import Iterator, Sequence

from autograd_lab._edits import syntax
from autograd_lab._edits.edit import Edit
from autograd_lab._edits.fault import Fault, Order
from autograd_lab._edits.source import Change, Source

UPDATE_CALLS = ("zero_grad", "backward", "clip_grad_norm_", "clip_grad_value_", "step")
_BRANCHES = (ast.If, ast.Break, ast.Continue, ast.Return, ast.Raise, ast.Yield)


def move_write_after_backward(fault: Fault) -> Iterator[Edit]:
    """Let the write wait until the backward has run.

    + loss.backward()
      clip(critic)
    - loss.backward()
    """
    for order in fault.orders:
        if changes := writes_moved_after(order, order.backward):
            # The backward would add to the gradients that an update then uses.
            is_limited = any(syntax.keyword(n, "inputs") for n in ast.walk(order.backward))
            between = order.between(order.writes[-1], order.backward)
            is_last = all(syntax.called(each) == "zero_grad" for each in between)
            is_likely = is_limited if fault.is_of_training else fault.is_of_weight and is_last
            is_early = syntax.called(order.writes[0]) == "step" and not order.follows_backward
            meaning = "The step uses this iteration's gradient, not the last one's." * is_early
            label = f"move {quote(order.source, order.writes[0])} after the backward"
            yield Edit(label, changes, meaning, is_likely or is_early)


def writes_moved_after(order: Order, last: ast.stmt) -> list[Change]:
    source, moved = order.source, list(order.writes)
    # An optimizer's `zero_grad` must not get ahead of its step.
    for each in order.between(moved[0], order.backward):
        stepped = {_owner(write) for write in moved if write.lineno < each.lineno}
        if syntax.called(each) == "zero_grad" and _owner(each) in stepped:
            moved.append(each)
    moved.sort(key=source.span)
    crossed = [n for n in order.between(moved[0], order.backward) if n not in moved]
    needed = syntax.needed_by([*crossed, order.backward], moved)
    defines = any(isinstance(n, ast.Assign) and not syntax.aliased(n.targets[0]) for n in needed)
    # Past another backward too, a `zero_grad` would clear the gradient that it should precede.
    merges = any(syntax.called(n) == "zero_grad" for n in moved) and any(
        syntax.calls(n, "backward") for n in crossed
    )
    if defines or merges or _branches(crossed, order.sources) or not order.has_whole_lines:
        return []
    return [*source.cut(moved), source.paste_after(last, source.copy(moved, source.indent(last)))]


def move_backward_before_write(fault: Fault) -> Iterator[Edit]:
    """Run the backward, with its `zero_grad` and its step, before the other update.

    + actor_optimizer.zero_grad()
    + actor_loss.backward()
    + actor_optimizer.step()
    - actor_optimizer.zero_grad()
    - actor_loss.backward()
    - actor_optimizer.step()
    """
    for order in (each for each in fault.orders if each.has_whole_lines):
        source, backward, write = order.source, order.backward, order.writes[0]
        head = [*order.around(backward, -1, "zero_grad"), backward]
        tail = order.around(backward, 1, *UPDATE_CALLS[2:])
        for target in dict.fromkeys([_start_of_update(order, write), write]):
            for group in ([*head, *tail], head)[not tail :]:
                crossed = [target, *order.between(target, group[0])]
                needed = syntax.needed_by(group, crossed)
                crossed = [each for each in crossed if each not in needed]
                others = [each for each in crossed if each not in order.writes]
                if write not in crossed or _branches(others, order.sources):
                    continue
                is_cleared = any(syntax.calls(each, "zero_grad") for each in crossed)
                is_shared = any(
                    syntax.keyword(n, "retain_graph") for x in crossed for n in ast.walk(x)
                )
                label = f"move {quote(source, backward)} before {quote(source, write)}"
                changes = _move_up(source, [*needed, *group], crossed, backward)
                yield Edit(
                    label, changes, is_likely=is_cleared and not is_shared and fault.is_of_training
                )


def _start_of_update(order: Order, write: ast.stmt) -> ast.stmt:
    """Give the `zero_grad` that begins the update which ends in this write."""
    before = order.block[: order.block.index(write)]
    cleared = [n for n in before if syntax.called(n) == "zero_grad" and _owner(n) == _owner(write)]
    return [*cleared[-1:], *order.around(write, -1, *UPDATE_CALLS[:-1]), write][0]


def _move_up(
    source: Source, moved: Sequence[ast.stmt], crossed: Sequence[ast.stmt], backward: ast.stmt
) -> list[Change]:
    *changes, pasted = source.move(moved, crossed[0])
    # Of backward passes through one graph, all but the last must retain it.
    earlier = [call for each in crossed for call in syntax.calls(each, "backward")]
    flag = syntax.keyword(earlier[-1], "retain_graph") if earlier else None
    for call in syntax.calls(backward, "backward")[:1]:
        if flag and not syntax.keyword(call, "retain_graph"):
            old = source.code(call)
            new = f"{old[:-1]}{', ' * bool(call.args or call.keywords)}retain_graph=True)"
            pasted = Change(source, pasted.start, pasted.end, pasted.text.replace(old, new))
            changes.append(source.remove_argument(earlier[-1], flag))
    return [*changes, pasted]


def _owner(statement: ast.stmt) -> str:
    """Give `optimizer`, of `optimizer.step()`."""
    return ast.unparse(statement).rpartition(f".{syntax.called(statement)}(")[0]


def _branches(statements: Sequence[ast.stmt], sources: Sequence[Source]) -> bool:
    """A short run may never take a branch, and so could not show what a move does to it."""
    if any(isinstance(n, _BRANCHES) for each in statements for n in ast.walk(each)):
        return True
    # So too in a function that is called for what it does, such as `validate(step)`.
    names = {syntax.called(each) for each in statements} - set(UPDATE_CALLS)
    return any(
        isinstance(inner, ast.If)
        for source in sources
        for node in ast.walk(source.tree)
        if isinstance(node, ast.FunctionDef) and node.name in names
        for inner in ast.walk(node)
    )


def quote(source: Source, statement: ast.stmt) -> str:
    code = source.code(statement)
    return f"`{code}`" if len(code) <= 40 and "\n" not in code else f"line {statement.lineno}"
