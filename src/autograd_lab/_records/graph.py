"""A copy of an autograd graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autograd_lab._records.findings import Finding
from autograd_lab._records.location import SourceLocation


@dataclass(frozen=True, slots=True)
class SavedTensor:
    """One tensor that a node of a graph keeps for backward."""

    node: str
    name: str
    shape: tuple[int, ...]
    saved_version: int
    version: int
    nbytes: int
    stale: bool


@dataclass(frozen=True, slots=True)
class GraphSave:
    """A saved tensor as a drawing shows it, with its lines where they are known."""

    tensor: SavedTensor
    saved: SourceLocation | None = None
    finding: Finding | None = None
    operand: str = ""  # its name on the saving line

    @property
    def name(self) -> str:
        return self.operand or self.tensor.name

    @property
    def faulty(self) -> bool:
        return self.tensor.stale or self.finding is not None


@dataclass(frozen=True, slots=True)
class GraphNode:
    name: str
    inputs: tuple[int, ...]  # positions of earlier nodes
    kept: tuple[GraphSave, ...] = ()
    leaf: tuple[str, tuple[int, ...]] | None = None  # name and shape of the tensor it feeds
    folded: Mapping[str, int] = field(default_factory=dict)  # operations that it stands for


@dataclass(frozen=True, slots=True)
class Graph:
    """An autograd graph, with each node after those that feed it."""

    nodes: tuple[GraphNode, ...]
    outputs: tuple[tuple[int, tuple[int, ...]], ...]  # position and shape
