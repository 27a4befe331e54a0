"""Compare a saved tensor, as backward finds it, with its version and values when it was saved."""

from typing import Any

from torch import Tensor

from autograd_lab._capture.state import (
    NODE_INFO,
    LiveSave,
    WritesBetween,
    saved_tensor_of,
)
from autograd_lab._capture.torch_api import derivatives
from autograd_lab._capture.torch_api.nodes import Node
from autograd_lab._capture.torch_api.tensors import (
    is_allocated,
    relative_change,
    strided_values,
    version_of,
)
from autograd_lab._records import (
    ModifiedSave,
    SourceLocation,
)

_MOST_CACHED = 8


class SaveComparer:
    """Compares the saves of one backward pass."""

    def __init__(self, backward: SourceLocation, wanted: set[Node]) -> None:
        self._backward, self._wanted = backward, wanted
        # Each value holds the tensors whose ids are in its key, so that the ids cannot be reused.
        self._changes: dict[Any, tuple[float, Tensor, Tensor]] = {}

    def compare(self, node: Node | None, save: LiveSave) -> ModifiedSave | None:
        """Give None if the save is as it was. `node` is None for a checkpoint's recomputed save."""
        if save.write_before is None:
            return None
        event, tensor = save.event, saved_tensor_of(node, save)
        if tensor is None:
            return None
        version, values, change = version_of(tensor), strided_values(tensor), None
        if save.snapshot is not None and values is not None and is_allocated(values):
            values = values.detach()[save.snapshot_index] if save.snapshot_index else values
            change = self._change(save.snapshot, values, save.state.last_write)
        if version == event.version and not change:
            return None
        shared_at = save.state.shared_at or save.data_ptr_taken_at
        if change and shared_at and not (save.inferred_writes or save.write_before.next):
            save.add_inferred_write(shared_at, "handover", version=version)
        return ModifiedSave(
            save=event,
            version=version,
            writes=WritesBetween(save.write_before, save.state.last_write, save.inferred_writes),
            change=change,
            unused=node is not None and derivatives.is_unused(node, event.slot, self._wanted),
            purpose=derivatives.purpose(event.operation, event.role),
            carried=node is not None and node.metadata[NODE_INFO].ran_at == self._backward,
        )

    def _change(self, snapshot: Tensor, values: Tensor, last_write: object) -> float:
        """Compare once for all the saves of a loop that share a snapshot."""
        key = (id(snapshot), id(values), last_write)
        if key not in self._changes:
            if len(self._changes) >= _MOST_CACHED:
                self._changes.clear()
            self._changes[key] = (relative_change(snapshot, values), snapshot, values)
        return self._changes[key][0]
