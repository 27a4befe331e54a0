"""Draw a small tree, or a directed acyclic graph, with its root at the top."""

from collections import Counter
from collections.abc import Sequence
from graphlib import TopologicalSorter
from statistics import mean

from autograd_lab.book._plots import COLOURS, figure

_RADIUS = 14  # points


def show_tree(names: Sequence[str], edges: Sequence[tuple[int, int]], *, alt: str) -> None:
    """Show each node's name and number. An arrow runs from each child to its parent."""
    below = {node: [b for a, b in edges if a == node] for node in range(len(names))}
    places: dict[int, tuple[float, float]] = {}
    for node in TopologicalSorter(below).static_order():
        if below[node]:
            across, levels = zip(*(places[child] for child in below[node]), strict=True)
            places[node] = mean(across), max(levels) + 1
        else:
            places[node] = len(places), 0
    width, height = map(max, zip(*places.values(), strict=True))

    with figure(alt=alt, figsize=(3.4, 0.7 * height + 0.7)) as ax:
        for node, (x, y) in places.items():
            colour = COLOURS["right" if below[node] else "other"]
            ax.plot(x, y, "o", markersize=2 * _RADIUS, color=colour, alpha=0.3)
            ax.text(x, y, names[node], ha="center", va="center", family="monospace", size=12)
            ax.annotate(f"node {node}", (x, y), (_RADIUS + 4, -3), textcoords="offset points")
        for (parent, child), count in Counter(edges).items():
            (x, y), (child_x, child_y) = places[parent], places[child]
            # Bend round a node that is in the way, and apart from a repeat of the same edge.
            detour = -0.7 if x == child_x and y - child_y > 1 else 0
            for copy in range(count):
                bend = detour + 0.7 * (copy - (count - 1) / 2)
                look = {"arrowstyle": "->", "connectionstyle": f"arc3,rad={bend}"}
                gaps = {"shrinkA": _RADIUS + 1, "shrinkB": _RADIUS + 1}
                arrow = {**look, **gaps, "color": COLOURS["plain"], "linewidth": 1.4}
                ax.annotate("", (x, y), (child_x, child_y), arrowprops=arrow)
        ax.set(xlim=(-0.4, width + 0.8), ylim=(-0.4, height + 0.4))
        ax.set_axis_off()
