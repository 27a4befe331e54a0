"""Edits that give the save a copy. They change no value that the forward pass computes."""

import ast
from collections.abc import Iterator

from autograd_lab._edits import rebinding, syntax
from autograd_lab._edits.edit import Edit
from autograd_lab._edits.fault import Fault, Site
from autograd_lab._edits.source import Change


def clone_saved_operand(fault: Fault) -> Iterator[Edit]:
    """Give the saving operation a copy of its input.

    - table[day + 1] = rate * table[day]
    + table[day + 1] = rate * table[day].clone()
    """
    save = fault.finding._save
    if fault.save is None or (save.role == "output" and fault.save.location.direct):
        return
    written = _written_names(fault)
    # A weight, statistics or one of several results is saved, and not the call's one argument.
    is_argument = not (fault.is_of_weight or fault.cause in ("statistics", "sync"))
    is_argument &= not isinstance(_target(fault.save), ast.Tuple)
    for site in fault.save.stack:
        source, given = site.source, syntax.operands(site.node)
        if isinstance(site.statement, ast.Assign) and site.node in site.statement.targets:
            given.append(site.statement.value)  # ctx.x = x
        given = [node for node in given if syntax.may_be_shared(node)]
        given = [node for node in given if syntax.dotted(node) not in ("self", "ctx")]
        if fault.is_of_weight and not (site is fault.save and site.location.direct):
            given = [node for node in given if _is_named(node, written)]
        for node in sorted(given, key=lambda node: not _is_named(node, written)):
            is_likely = _is_named(node, written) or (len(given) == 1 and is_argument)
            label = f"save a copy of `{source.code(node)}`"
            yield Edit(label, [source.call_method(node, "clone()")], is_likely=is_likely)


def _written_names(fault: Fault) -> set[str]:
    names = {*fault.finding._save.storage.names}
    for write, site in fault.writes:
        made = rebinding.last_assignment(site, write.place.subject)
        names |= {write.place.subject, syntax.dotted(syntax.base(getattr(made, "value", None)))}
    return names - {""}


def _target(site: Site) -> ast.expr | None:
    parent = site.source.parent(site.node)
    return parent.targets[0] if isinstance(parent, ast.Assign) else None


def _is_named(node: ast.expr, names: set[str]) -> bool:
    name = syntax.dotted(syntax.base(node)).removeprefix("self.")
    return any(each == name or each.endswith(f".{name}") for each in names)


def clone_saved_output(fault: Fault) -> Iterator[Edit]:
    """Go on with a copy of a result that its own operation saved.

    - share = scores.softmax(1)
    + share = scores.softmax(1).clone()
    """
    if fault.save is None or fault.is_of_weight:
        return
    is_output = fault.finding._save.role == "output"
    written = _written_names(fault)
    for site in fault.save.stack:
        source, node, parent = site.source, site.node, site.source.parent(site.node)
        if not isinstance(node, ast.Call | ast.BinOp) or site.is_statement:
            continue
        if isinstance(target := _target(site), ast.Tuple):
            for name in filter(None, map(syntax.dotted, target.elts)):
                change = source.insert_after(parent, f"{name} = {name}.clone()")
                yield Edit(f"go on with a copy of `{name}`", [change], is_likely=name in written)
        elif is_output or not fault.save.location.direct:
            change = source.call_method(node, "clone()")
            yield Edit("go on with a copy of the saved result", [change], is_likely=is_output)


def pass_copy_to_checkpoint(fault: Fault) -> Iterator[Edit]:
    """Make an argument of what a checkpointed function reads from outside.

    - def advance(h):
    + def advance(h, visible):
    - h = checkpoint(advance, h, use_reentrant=False)
    + h = checkpoint(advance, h, visible.clone(), use_reentrant=False)
    """
    names = dict.fromkeys(write.place.subject for write in fault.finding.writes)
    for site in fault.save.stack if fault.save and fault.cause == "checkpoint" else ():
        if syntax.called(site.node) != "checkpoint" or not site.node.args:
            continue
        source, given = site.source, site.node.args[0]
        for function in ast.walk(source.tree):
            is_it = isinstance(function, ast.FunctionDef) and function.name == syntax.dotted(given)
            if not (is_it or function is given) or not isinstance(
                function, ast.FunctionDef | ast.Lambda
            ):
                continue
            for name in names:
                arguments = function.args.args
                if name.isidentifier() and name in syntax.reads(function) and arguments:
                    end = source.span(arguments[-1])[1]
                    passed = source.add_argument(site.node, f"{name}.clone()")
                    label = f"pass the checkpoint a copy of `{name}`"
                    yield Edit(label, [Change(source, end, end, f", {name}"), passed])


def call_with_copied_weights(fault: Fault) -> Iterator[Edit]:
    """Run the module on copies of its parameters or buffers. The gradient still reaches them.

    - score = critic(action)
    + copies = {name: value.clone() for name, value in critic.named_parameters()}
    + score = torch.func.functional_call(critic, copies, (action,))
    """
    if fault.save is None:
        return
    kind = "parameters" if fault.is_of_weight else "buffers"
    for site in reversed(_module_calls(fault.save)):
        source, call = site.source, site.node
        callee = call.func.value if syntax.called(call) == "forward" else call.func
        module = source.code(callee)
        keywords = ", ".join(f'"{k.arg}": {source.code(k.value)}' for k in call.keywords)
        if module.startswith("super(") or not all(each.arg for each in call.keywords):
            continue
        copies = "copies"
        while copies in syntax.reads(site.scope):
            copies += "_"
        arguments = ", ".join(map(source.code, call.args)) + "," * (len(call.args) == 1)
        parts = [module, copies, f"({arguments})", *[f"{{{keywords}}}"] * bool(keywords)]
        made = f"{copies} = {{name: value.clone() for name, value in {module}.named_{kind}()}}"
        changes = [
            source.insert_before(site.statement, made),
            source.replace(call, f"{source.torch}.func.functional_call({', '.join(parts)})"),
            *source.import_torch(),
        ]
        yield Edit(f"run `{module}` on copies of its {kind}", changes)


def _module_calls(save: Site) -> list[Site]:
    """Give the sites that call a module, innermost first."""
    sites = [save] if save.location.layer else []
    sites += [
        s.caller for s in save.stack if s.caller and getattr(s.scope, "name", "") == "forward"
    ]
    return [each for each in sites if isinstance(each.node, ast.Call) and each.statement]


def copy_every_save(fault: Fault) -> Iterator[Edit]:
    """The last resort: copy all that one statement saves.

    - score = library.judge(action)
    + with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
    +     score = library.judge(action)
    """
    for site in reversed(fault.save.stack) if fault.save else ():
        source, statement = site.source, site.statement
        runs_backward = fault.backward and any(s.is_in(statement) for s in fault.backward.stack)
        is_inner = site is fault.save
        if statement and source.stands_alone(statement) and (is_inner or not runs_backward):
            hooks = f"saved_tensors_hooks({source.torch}.clone, lambda saved: saved)"
            change = source.wrap(statement, f"with {source.torch}.autograd.graph.{hooks}:")
            changes = [change, *source.import_torch()]
            yield Edit("copy all that this statement saves", changes, is_likely=False)
