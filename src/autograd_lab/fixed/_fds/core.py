"""The idea of feature distribution smoothing: one scale and one shift for each bucket."""

from torch import Tensor
from torch.nn.functional import embedding


def scale_and_shift(
    mean: Tensor,
    var: Tensor,
    smoothed_mean: Tensor,
    smoothed_var: Tensor,
    clip: tuple[float, float],
) -> tuple[Tensor, Tensor]:
    """Turn [buckets, features] statistics into two tables of that shape."""
    scale = (smoothed_var / var).clamp(*clip).sqrt()
    shift = smoothed_mean - mean * scale
    # A feature that never varies has no spread to rescale: leave it be.
    varies = (var > 0) & (var.sum(1, keepdim=True) >= 1e-10)
    return scale.where(varies, 1.0), shift.where(varies, 0.0)


def calibrate(
    features: Tensor,
    buckets: Tensor,
    scale: Tensor,
    shift: Tensor,
) -> Tensor:
    """Return features * scale[buckets] + shift[buckets], a new tensor."""
    # A look-up copies its rows, so autograd saves no view of a table.
    scaled = features * embedding(buckets, scale)
    # Nothing has saved this new tensor, so adding in place is safe.
    return scaled.add_(embedding(buckets, shift))
