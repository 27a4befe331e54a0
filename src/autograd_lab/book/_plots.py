"""Matplotlib figures that have alt text, and follow the page into dark mode."""

import base64
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from autograd_lab._render.markup import style
from autograd_lab._support.display import show
from autograd_lab._support.extras import require

# Each stands out on both a white and a dark page.
COLOURS = {
    "right": "#2f80d8",
    "wrong": "#e0582a",
    "other": "#1a9e77",
    "plain": "#868d99",
    "purple": "#b455d6",
    "gold": "#b88a00",
}
# Lines differ in colour, marker and dashes, for readers who cannot tell colours apart.
LINES = [("right", "o-"), ("wrong", "s--"), ("other", "^:"), ("purple", "d-."), ("gold", "x-")]

_PHONE_INCHES = 4.2
_INK = "#1c2230"
_STYLE = {
    "figure.constrained_layout.use": True,
    "font.size": 10.5,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.alpha": 0.15,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    **dict.fromkeys(("text.color", "axes.edgecolor", "axes.labelcolor"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), _INK),
}


@contextmanager
def figure(*, alt: str, nrows: int = 1, ncols: int = 1, **options: Any) -> Iterator[Any]:
    """Give the axes of `plt.subplots(nrows, ncols, **options)`, and show the figure at the end.

    `alt` says what the figure shows, for readers who cannot see it. A phone gets a narrower
    drawing, with the panels one above another.
    """
    plt = require("matplotlib.pyplot", "book")
    options.setdefault("figsize", (5.8 if ncols == 1 else 7.2, 3.2 * nrows))
    cycle = plt.cycler(color=list(COLOURS.values()))
    with plt.rc_context({**_STYLE, "axes.prop_cycle": cycle}):
        drawing, axes = plt.subplots(nrows, ncols, **options)
        try:
            yield axes
            png = io.BytesIO()
            drawing.savefig(png, format="png", dpi=110)
            image = base64.b64encode(png.getvalue()).decode()
            show({"text/plain": alt, "image/png": image, "text/html": _html(drawing, alt)})
        finally:
            plt.close(drawing)


def _html(drawing: Any, alt: str) -> str:
    pictures = _svg(drawing, alt)
    if drawing.get_figwidth() > _PHONE_INCHES:
        _fit_phone(drawing)
        pictures = f'<div class="agl-wide">{pictures}</div>'
        pictures += f'<div class="agl-narrow">{_svg(drawing, alt)}</div>'
    return f'{style("plot")}<div class="agl agl-plot">{pictures}</div>'


def _fit_phone(drawing: Any) -> None:
    """Narrow the drawing, and stack its panels."""
    rows, columns = drawing.axes[0].get_gridspec().get_geometry()
    height = drawing.get_figheight()
    if columns > 1:
        stack = drawing.add_gridspec(rows * columns, 1)
        for ax in drawing.axes:
            ax.set_subplotspec(stack[ax.get_subplotspec().num1])
        height *= 0.9 * columns
    drawing.set_size_inches(_PHONE_INCHES, height)


def _svg(drawing: Any, alt: str) -> str:
    text = io.StringIO()
    # The salt fixes the SVG's ids, and keeps them apart from those of the page's other pictures.
    with require("matplotlib", "book").rc_context({"svg.hashsalt": f"{alt}{drawing.bbox.width}"}):
        drawing.savefig(text, format="svg", transparent=True)
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :].replace(_INK, "currentColor").replace("#000000", "currentColor")
    svg = re.sub(r'<g id="(axes|legend)_\d+"', r'<g class="mpl-\1"', svg)
    # Matplotlib's style rule would reach the whole page, and its group ids repeat in each figure.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>|(?<=<g) id=\"[^\"]*\"", "", svg, flags=re.S)
    opening = (
        f'<svg role="img" aria-label="{escape(alt)}" fill="currentColor" stroke-linejoin="round" '
        'style="max-width:100%;height:auto"'
    )
    return svg.replace("<svg", opening, 1)
