"""Copy a live graph into plain records, broken or not."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from torch import Tensor

from autograd_lab._capture.state import saves_of
from autograd_lab._capture.torch_api import nodes, saved
from autograd_lab._capture.torch_api.modes import unobserved
from autograd_lab._capture.torch_api.nodes import Root, roots_of
from autograd_lab._capture.torch_api.tensors import shape_of, strided_values, version_of
from autograd_lab._records import Finding, Graph, GraphNode, GraphSave, SavedTensor, SaveEvent


def kept_by(node: nodes.Node) -> Iterator[tuple[SavedTensor, Tensor]]:
    """Describe what a node keeps right now."""
    found = [
        (slot, raw.data, saved.saved_version(node, slot, raw))
        for slot, raw in saved.slots_of(node)
        if isinstance(raw.data, Tensor)
    ]
    found += [
        (save.event.slot, save.alias, save.event.version)
        for save in saves_of(node)
        if save.alias is not None and save.event.saved_by == "node"
    ]
    for slot, tensor, expected in found:
        values, version = strided_values(tensor), version_of(tensor)
        shape = shape_of(tensor)
        nbytes = 0 if values is None else values.nbytes
        name = nodes.name_of(node)
        yield SavedTensor(name, slot, shape, expected, version, nbytes, expected != version), tensor


@unobserved
def inventory(outputs: Sequence[Tensor]) -> tuple[list[SavedTensor], int]:
    """List every saved tensor, and count the bytes of the storages that they keep alive."""
    rows, memories = [], set()
    roots = [node for node, _ in roots_of(outputs)]
    for node in nodes.walk(roots):
        for row, tensor in kept_by(node):
            rows.append(row)
            if (values := strided_values(tensor)) is not None:
                memories.add(values.untyped_storage())
    return rows, sum(memory.nbytes() for memory in memories)


@unobserved
def live_graph(outputs: Sequence[Tensor], names: Mapping[int, str]) -> Graph:
    roots = roots_of(outputs)
    return _copy(
        roots,
        lambda node: [GraphSave(row) for row, _ in kept_by(node)],
        lambda leaf: names.get(id(leaf), ""),
    )


def graph_behind(tensors: Sequence[Tensor], name_leaf: Callable[[Tensor], str]) -> Graph:
    """Copy the graph that a refused call's arguments had. A leaf is a graph of one node."""
    leaves = [each for each in tensors if each.requires_grad and each.grad_fn is None]
    graph = traced_graph(
        roots_of(tensors), lambda node: [each.event for each in saves_of(node)], {}, {}, name_leaf
    )
    if graph.nodes or not leaves:
        return graph
    shape = tuple(leaves[0].shape)
    node = GraphNode("AccumulateGrad", (), leaf=(name_leaf(leaves[0]), shape))
    return Graph((node,), ((0, shape),))


def traced_graph(
    roots: list[Root],
    saves: Callable[[nodes.Node], list[SaveEvent]],
    findings: Mapping[SaveEvent, Finding],
    versions: Mapping[SaveEvent, int],
    name_leaf: Callable[[Tensor], str],
) -> Graph:
    """Copy the graph of a backward from the trace's records, which outlast what it has freed."""

    def kept(node: nodes.Node) -> list[GraphSave]:
        rows = []
        for save in saves(node):
            version, finding = versions.get(save, save.version), findings.get(save)
            stale = finding is not None and finding.kind == "stale"
            tensor = SavedTensor(
                save.node, save.slot, save.shape, save.version, version, save.nbytes, stale
            )
            rows.append(GraphSave(tensor, save.place, finding, save.operand))
        return rows or [GraphSave(row) for row, _ in kept_by(node)]

    return _copy(roots, kept, name_leaf)


def _copy(
    roots: list[Root],
    kept: Callable[[nodes.Node], list[GraphSave]],
    name_leaf: Callable[[Tensor], str],
) -> Graph:
    order = nodes.walk(node for node, _ in roots)
    position = {node: n for n, node in enumerate(order)}
    copies = []
    for node in order:
        name, leaf = nodes.name_of(node), None
        if name == "AccumulateGrad":
            leaf = (name_leaf(node.variable), tuple(node.variable.shape))
        inputs = tuple(position[child] for child in nodes.inputs_of(node))
        copies.append(GraphNode(name, inputs, tuple(kept(node)), leaf))
    return Graph(tuple(copies), tuple((position[node], shape) for node, shape in roots))
