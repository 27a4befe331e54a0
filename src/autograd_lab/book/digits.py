"""Handwritten digits for the spectral norm chapter: the data, a measure of quality, and plots.

The data is E. Alpaydin and C. Kaynak's "Optical Recognition of Handwritten Digits" (UCI Machine
Learning Repository, 1998, CC BY 4.0), in the copy that scikit-learn ships.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from autograd_lab._support.extras import require
from autograd_lab.book._plots import COLOURS, figure

_HELD_OUT = 500
_SIDE = 8


def load_digits(device: torch.device | str = "cpu") -> tuple[Tensor, Tensor]:
    """Return 1,297 training and 500 held-out images, as rows of 64 pixels from -1 to 1.

    The split is always the same, and leaves torch's random state alone.
    """
    counts = require("sklearn.datasets", "book").load_digits().data
    images = torch.tensor(counts, dtype=torch.get_default_dtype()) / 8 - 1
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    images = images[order].to(device)
    return images[_HELD_OUT:], images[:_HELD_OUT]


def gap(samples: Tensor, real: Tensor) -> float:
    """Return the mean distance from an image to the nearest one in the other set, both ways.

    One way punishes samples that look like no real image, the other real images that no sample
    looks like. This is the Chamfer distance. It falls as the sets grow, so compare equal sizes.
    """
    distances = torch.cdist(samples.detach(), real)
    return (distances.amin(0).mean() + distances.amin(1).mean()).item() / 2


def show_digits(rows: Mapping[str, Tensor], *, alt: str, count: int = 12) -> None:
    """Show the first `count` images of each set as a labelled row."""
    colours = require("matplotlib.colors", "book")
    # Transparent paper suits both a light and a dark page.
    ink = colours.LinearSegmentedColormap.from_list(
        "ink", [colours.to_rgba(COLOURS["right"], alpha) for alpha in (0, 1)]
    )
    with figure(alt=alt, nrows=len(rows), figsize=(5.8, 0.85 * len(rows)), squeeze=False) as axes:
        for ax, (name, images) in zip(axes[:, 0], rows.items(), strict=True):
            strip = _strip(images[:count]).numpy()
            ax.imshow(strip, cmap=ink, vmin=-1, vmax=1, interpolation="none")
            ax.set_title(name, loc="left")
            ax.set_axis_off()


def plot_gaps(
    steps: Sequence[int],
    runs: Mapping[str, Sequence[Sequence[float]]],
    levels: Mapping[str, float],
    *,
    alt: str,
) -> None:
    """Plot each method's mean gap, with the range of its seeds, against labelled levels."""
    styles = itertools.cycle([("other", "s:"), ("wrong", "^--"), ("right", "o-")])
    with figure(alt=alt) as ax:
        for (name, seeds), (role, style) in zip(runs.items(), styles, strict=False):
            gaps, colour = np.array(seeds), COLOURS[role]
            ax.fill_between(steps, gaps.min(0), gaps.max(0), color=colour, alpha=0.15, lw=0)
            ax.plot(steps, gaps.mean(0), style, color=colour, markersize=4, label=name)
        for name, level in levels.items():
            ax.axhline(level, color=COLOURS["plain"], linewidth=1)
            ax.annotate(
                name, (steps[-1], level), xytext=(0, 3), textcoords="offset points", ha="right"
            )
        ax.margins(y=0.12)
        ax.set(xlabel="training step", ylabel="gap (lower is better)")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def _strip(images: Tensor) -> Tensor:
    """Lay images side by side, with blank paper between them."""
    squares = images.detach().cpu().reshape(-1, _SIDE, _SIDE)
    return torch.cat(tuple(torch.nn.functional.pad(squares, (0, 1), value=-1)), dim=1)
