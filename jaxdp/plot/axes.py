"""What the pictures share: figures, labelled axes and heat maps."""

import math
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.collections import Collection, QuadMesh
from matplotlib.colorbar import Colorbar
from matplotlib.colorizer import Colorizer
from numpy.typing import ArrayLike

from jaxdp.plot.infinite import shade_infinite

#: Beyond this many cells or labels along a side, text would overlap.
READABLE = 12
#: A panel's width and height in inches.
PANEL = (4.9, 3.9)
#: The characters in the longest label, and in all the labels that fit upright under an x axis.
_LONGEST_LABEL = 40
#: An axis with at most this many numbers, well apart, has a tick at each.
_FEW_TICKS = 6


def new_axes(count: int = 1, panel: tuple[float, float] = PANEL, margin: float = 0) -> np.ndarray:
    """Panels on a new figure, in up to three columns. `margin` adds inches of width."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = panel[0] * columns + margin, panel[1] * rows
    figure = plt.figure(figsize=size, layout="constrained")
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])


def literal(text: object) -> str:
    """A user's label on one line, with the middle of a very long one left out."""
    line, half = " ".join(str(text).split()), _LONGEST_LABEL // 2
    line = line if len(line) <= _LONGEST_LABEL else f"{line[: half - 1]}…{line[-half:]}"
    # Matplotlib would read text between dollar signs as mathematics.
    return line.replace("$", r"\$")


def words(name: object) -> str:
    """A name such as `move_cost`, as a caption."""
    return str(name).replace("$", r"\$").replace("_", " ")


def inches_for(labels: ArrayLike) -> float:
    """About the width of the longest of these labels."""
    return 0.085 * min(max(len(str(label)) for label in np.asarray(labels)), _LONGEST_LABEL)


def is_whole(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and not (labels % 1).any())


def place(axis: Axis, name: str, labels: ArrayLike, most: int = READABLE) -> np.ndarray:
    """Label an axis, and return the labels' positions on it.

    Increasing numbers are their own positions. Other labels are evenly spaced, and at most `most`
    of them are written.
    """
    labels = np.asarray(labels)
    axis.set_label_text(words(name))
    if labels.dtype.kind in "iuf" and (np.diff(labels) > 0).all():
        if len(labels) <= _FEW_TICKS and (np.diff(labels) >= np.ptp(labels) / READABLE).all():
            axis.set_ticks(labels)
        elif is_whole(labels):
            axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        return labels
    shown = np.arange(0, len(labels), math.ceil(len(labels) / most))
    texts = [literal(label) for label in labels[shown]]
    axis.set_ticks(shown, texts)
    if isinstance(axis, XAxis) and max(map(len, texts)) * len(texts) > _LONGEST_LABEL:
        axis.set_ticks(shown, texts, rotation=45, ha="right", rotation_mode="anchor")
    return np.arange(len(labels))


def heat_map(
    ax: Axes, table: np.ndarray, axes: Mapping[str, ArrayLike], colours: Colorizer | None = None
) -> QuadMesh:
    """Draw `table[y, x]`. `axes` has the labels of y and then of x, by their names."""
    (y_name, ys), (x_name, xs) = axes.items()
    x, y = _edges(place(ax.xaxis, x_name, xs)), _edges(place(ax.yaxis, y_name, ys))
    amounts = table.astype(float)
    mesh = ax.pcolormesh(x, y, amounts, rasterized=True, colorizer=colours)
    shade_infinite(ax, x, y, amounts)
    return mesh


def colour_bar(shown: Collection, label: str, beside: np.ndarray | None = None) -> Colorbar:
    """Beside the axes that it explains, or beside several that share it."""
    assert isinstance(shown.axes, Axes)
    ax, aspect = (shown.axes, 20) if beside is None else (list(beside), 35)
    plain = ticker.ScalarFormatter(useOffset=False)
    return shown.axes.figure.colorbar(shown, ax=ax, aspect=aspect, label=words(label), format=plain)


def _edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
