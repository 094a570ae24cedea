"""Infinite amounts. No scale holds them, so they get marks of their own, and a legend."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

#: It is in none of the palettes, and black text can be read on it.
_COLOUR = "lightpink"


def mark_infinite(ax: Axes, places: np.ndarray, amounts: np.ndarray, upright: bool = True) -> None:
    """Draw a triangle on the edge that an amount lies beyond. If `upright`, amounts are on y."""
    for edge, amount, markers in ((0, -np.inf, "<v"), (1, np.inf, ">^")):
        at = places[amounts == amount]
        if len(at):
            edges = np.full(len(at), edge)
            x, y = (at, edges) if upright else (edges, at)
            frame = ax.get_xaxis_transform() if upright else ax.get_yaxis_transform()
            ax.plot(
                x, y, f"C3{markers[upright]}", transform=frame, clip_on=False, label=str(amount)
            )
            ax.legend()


def shade_infinite(ax: Axes, x: np.ndarray, y: np.ndarray, table: np.ndarray) -> None:
    """Colour the infinite cells of a heat map, whose edges are `x` and `y`."""
    infinite = np.isinf(table)
    if infinite.any():
        cells = np.where(infinite, 0, np.nan)
        ax.pcolormesh(x, y, cells, cmap=ListedColormap([_COLOUR]), rasterized=True)
        key = Patch(color=_COLOUR, label=", ".join(map(str, np.unique(table[infinite]))))
        ax.legend(handles=[key], loc="lower left", bbox_to_anchor=(1, 1), frameon=False)
