"""Plots that compare methods: over seeds, or against size."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from autograd_lab.book._plots import COLOURS, LINES, figure


def plot_curves(
    xs: Sequence[float],
    curves: Mapping[str, Any],
    *,
    xlabel: str,
    ylabel: str,
    alt: str,
    levels: Mapping[str, float] | None = None,
    log: bool = False,
) -> None:
    """Plot a line for each method. The first is drawn as the right one, the second as wrong.

    A method has a value for each of `xs`, or a row of them for each seed. The line is then the
    mean, in a band from the lowest seed to the highest. `levels` are labelled horizontal lines,
    and `log` makes both axes logarithmic.
    """
    with figure(alt=alt, figsize=(5.0, 3.3)) as ax:
        for (name, values), (role, line) in zip(curves.items(), cycle(LINES)):
            rows, colour = np.atleast_2d(values), COLOURS[role]
            if len(rows) > 1:
                ax.fill_between(xs, rows.min(0), rows.max(0), color=colour, alpha=0.15, lw=0)
            # Hollow markers show both of two lines that lie together.
            ax.plot(xs, rows.mean(0), line, color=colour, fillstyle="none", label=name)
        for name, level in (levels or {}).items():
            ax.axhline(level, color=COLOURS["plain"], linewidth=1)
            ax.annotate(name, (xs[0], level), xytext=(0, 3), textcoords="offset points")
        if log:
            ax.set(xscale="log", yscale="log")
            ax.set_xticks(xs, map(str, xs))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
        elif all(isinstance(x, int) for x in xs):
            ax.locator_params("x", integer=True)
        ax.margins(y=0.1)
        ax.set(xlabel=xlabel, ylabel=ylabel)
        ax.grid()
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
