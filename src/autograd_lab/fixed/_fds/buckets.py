"""Which bucket a label belongs to."""

import math

import torch
from torch import Tensor

from autograd_lab.fixed._host import to_device, to_numpy, unwrapped
from autograd_lab.fixed._precision import widen

Edges = tuple[float, ...] | None

_INT64 = torch.iinfo(torch.int64)
_SAMPLE = 4096  # labels are enough to judge their scale by


def find_rows(labels: Tensor, edges: Edges, start: int, stop: int) -> Tensor:
    """Return each label's row in a table of the buckets from `start` up to `stop`."""
    if edges is not None:
        inner = edges[1:-1]
        if labels.is_floating_point():
            labels = widen(labels)
        else:
            # Float32 would round large integers, and MPS has no float64.
            labels = labels.long()
            inner = tuple(min(max(math.ceil(edge), _INT64.min), _INT64.max) for edge in inner)
        bounds = torch.tensor(inner, dtype=labels.dtype, device="cpu")
        labels = torch.bucketize(labels.contiguous(), to_device(bounds, labels.device), right=True)
    # Clamp first: infinity has no integer value.
    return widen(labels).clamp(start, stop - 1).long() - start


def describe_misfit(labels: Tensor, edges: Edges, start: int, stop: int) -> str | None:
    """Say so if these labels seem to be on another scale than the buckets. It reads the device."""
    labels = unwrapped(labels).flatten()
    labels = labels[:: 1 + len(labels) // _SAMPLE]
    values = to_numpy(widen(labels)).tolist()
    low, high = (start, stop) if edges is None else (edges[start], edges[-1])
    mostly_outside = 2 * sum(not low <= value <= high for value in values) > len(values)
    # Such as depths up to 10 m, or scores up to 5, where each bucket is a whole unit wide.
    too_fine = edges is None and max(values) <= stop / 4 and any(value % 1 for value in values)
    if not (mostly_outside or too_fine):
        return None
    used = len(set(to_numpy(find_rows(labels, edges, start, stop))))
    rule = "A label's bucket is its integer part, and they" if edges is None else "They"
    return (
        f"FDS got labels from {min(values):.4g} to {max(values):.4g}, which fall into {used} of "
        f"its {stop - start} buckets. {rule} cover {low:g} to {high:g}. For the original's nyud2 "
        'or sts-b copy, use FDS.preset("nyud2", ...) or FDS.preset("sts-b", ...). For labels of '
        "your own, give edges= that span them."
    )
