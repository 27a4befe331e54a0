"""Make the programs that differ from a solution by one small slip."""

import ast
import copy

import torch

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div],
    ast.Div: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.And: [ast.Or],
    ast.Gt: [ast.GtE, ast.Lt, ast.NotEq],
    ast.GtE: [ast.Gt, ast.LtE, ast.Eq],
    ast.Eq: [ast.NotEq, ast.GtE, ast.LtE],
    ast.Is: [ast.IsNot],
}


class Helpers:
    """What mutants call. `changed` stays false if neither had anything to change."""

    def __init__(self):
        self.changed, self._first = False, {}

    def detached(self, value):
        if not (isinstance(value, torch.Tensor) and value.requires_grad):
            return value
        self.changed |= torch.is_grad_enabled()
        return value.detach()

    def ignored(self, value, fill):
        """Fill a tensor with one number. In place of anything else, use what came first."""
        self.changed = True
        if isinstance(value, torch.Tensor):
            return torch.full_like(value, fill)
        return self._first.setdefault(None, value)


def mutants(source):
    """Give each mutant's source, by its kind and the line that it changes."""
    tree = ast.parse(source)
    before = ast.unparse(tree).splitlines()
    found = {}
    for function in outermost_functions(tree):
        for kind, node, new in slips(function):
            text = ast.unparse(copy.deepcopy(tree, {id(node): new}))
            if text.splitlines() != before and text not in found:
                found[text] = f"{kind}: {changed_line(before, text.splitlines())}"
    return [(label, text) for text, label in found.items()]


def changed_line(before, after):
    old, new = next(pair for pair in zip(before, after, strict=False) if pair[0] != pair[1])
    return f"no {old.strip()}" if new.strip() == "pass" or len(after) < len(before) else new.strip()


def outermost_functions(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from outermost_functions(node)


def slips(function):
    """Give a kind of slip, a node, and what to put in its place."""
    nodes = list(ast.walk(function))
    stored = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    defined = {n.id: n.lineno for n in reversed(stored)}
    defined |= {n.arg: 0 for n in nodes if isinstance(n, ast.arg) and n.arg not in ("self", "ctx")}
    needs_no_graph = {each for node in nodes for each in used_without_graph(node)}
    for argument in function.args.args:
        for fill in (0, 1) if (name := argument.arg) in defined else ():
            line = ast.parse(f"{name} = helpers.ignored({name}, {fill})").body
            yield "ignore an argument", function, changed(function, body=line + function.body)
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in defined:
            for other in defined:
                if defined[other] <= node.lineno + 2 and other != "_":
                    yield "swap an operand", node, ast.Name(other)
            if node not in needs_no_graph:
                yield "detach", node, ast.Call(ast.Name("helpers.detached"), [node], [])
        yield from (("drop a term", node, new) for new in shortened(node))
        yield from (("swap an operand", node, new) for new in reordered(node))
        for operator in OPERATORS.get(type(getattr(node, "op", None)), []):
            yield "change an operator", node, changed(node, op=operator())
        for operator in OPERATORS[type(node.ops[0])] if isinstance(node, ast.Compare) else []:
            yield "flip a comparison", node, changed(node, ops=[operator()])
        if isinstance(node, ast.Constant) and isinstance(value := node.value, int | float):
            for other in [not value] if isinstance(value, bool) else [value + 1, value - 1]:
                yield "change a number", node, ast.Constant(other)


def used_without_graph(node):
    """Detaching these could change nothing."""
    match node:
        case ast.Attribute(owner, "shape" | "device" | "new_zeros" | "new_ones" | "detach"):
            return [owner]
        case ast.Call(ast.Name("len") | ast.Attribute(attr="ones_like")) | ast.Compare():
            return ast.walk(node)
    return []


def shortened(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right) | ast.BoolOp(_, [left, right]):
            yield from (left, right)
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.Call(callee, args, keywords):
            if isinstance(callee, ast.Attribute):
                yield callee.value
            yield from args
            for keyword in keywords:
                yield changed(node, keywords=[each for each in keywords if each is not keyword])
        case ast.Assign() | ast.AugAssign() | ast.Expr():
            yield ast.Pass()
        case ast.With(body=body) | ast.For(body=body):
            yield ast.If(ast.Constant(True), body, [])


def reordered(node):
    match node:
        case ast.BinOp(left, ast.Sub() | ast.Div() | ast.MatMult() | ast.Pow(), right):
            yield changed(node, left=right, right=left)
        case ast.Call(args=args) | ast.Tuple(elts=args):
            for n in range(len(args) - 1):
                swapped = [*args[:n], args[n + 1], args[n], *args[n + 2 :]]
                yield changed(node, **{"args" if isinstance(node, ast.Call) else "elts": swapped})


def changed(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node
