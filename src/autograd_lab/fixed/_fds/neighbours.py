"""How a bucket borrows statistics from the buckets on either side of it."""

import numpy as np
import torch
from torch import Tensor

from autograd_lab.fixed._host import to_device

KERNELS = ("gaussian", "triang", "laplace")


def window(kernel: str, ks: int, sigma: float) -> tuple[float, ...]:
    """Return the `ks` weights, summing to 1, that a bucket gives itself and its neighbours."""
    half = ks // 2
    distance = np.abs(np.arange(-half, half + 1))
    if kernel == "triang":
        weights = half + 1.0 - distance
    elif kernel == "laplace":
        weights = np.exp(-distance / sigma)
    else:
        # The original filters an impulse with mirrored borders, out to four sigmas. That folds
        # the tails back into the window, which is flatter than a truncated Gaussian.
        radius = int(4 * sigma + 0.5)
        offsets = np.arange(-radius, radius + 1)
        weights = np.zeros(ks)
        np.add.at(weights, (offsets + half) % ks, np.exp(-0.5 * (offsets / sigma) ** 2))
    return tuple((weights / weights.sum()).tolist())


def blur(table: Tensor, weights: tuple[float, ...]) -> Tensor:
    """Average each row with its neighbours, mirroring the table at its first and last rows."""
    rows = len(table)
    mirrored = torch.from_numpy(np.pad(np.arange(rows), len(weights) // 2, mode="reflect"))
    padded = table[to_device(mirrored, table.device)]
    # Not a convolution, which autocast and TF32 would run at low precision.
    blurred = table.new_zeros(table.shape)
    for offset, weight in enumerate(weights):
        blurred.add_(padded[offset : offset + rows], alpha=weight)
    return blurred


def fill(table: Tensor, empty: Tensor) -> Tensor:
    """Replace each row that is `empty`, first to last, by the mean of the rows beside it."""
    # Each new row is `own` plus a `share` of the new row before it. The first and last rows have
    # only one neighbour.
    share = empty.to(table.dtype) / 2
    share[-1].mul_(2)
    share[0].zero_()
    own = ((1 - share) * table.roll(-1, 0)).where(empty, table)
    # Each pass doubles how far back a row has looked, so no row needs calls of its own.
    for doubling in range((len(table) - 1).bit_length()):
        own.addcmul_(share, own.roll(2**doubling, 0))
        share = share * share.roll(2**doubling, 0)
    return own
