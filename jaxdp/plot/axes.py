"""What the pictures share: figures, labelled axes, heat maps and scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import Collection, QuadMesh
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

#: Beyond this many cells or labels along a side, text would overlap.
READABLE = 12
#: A panel's width and height in inches.
PANEL = (4.9, 3.9)
#: A result's scale spans at least this share of its size, so that noise does not look like a trend.
_LEAST_SPAN = 0.05
_LONGEST_LABEL = 40


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), layout="constrained")


def new_axes(count: int = 1, panel: tuple[float, float] = PANEL, margin: float = 0) -> np.ndarray:
    """Panels in up to three columns, on a figure with `margin` more inches of width for labels."""
    columns = count if count <= 3 else min(-(-count // 2), 3)
    rows = -(-count // columns)
    figure = new_figure(panel[0] * columns + margin, panel[1] * rows)
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])


def literal(text: object) -> str:
    """A user's label on one line, with the middle of a very long one left out."""
    line, half = " ".join(str(text).split()), _LONGEST_LABEL // 2
    line = line if len(line) <= _LONGEST_LABEL else f"{line[: half - 1]}…{line[-half:]}"
    # Matplotlib would read text between dollar signs as mathematics.
    return line.replace("$", r"\$")


def words(name: object) -> str:
    return str(name).replace("$", r"\$").replace("_", " ")


def inches_for(labels: ArrayLike) -> float:
    """About the width of the longest of these labels."""
    return 0.085 * min(max(len(str(label)) for label in np.asarray(labels)), _LONGEST_LABEL)


def is_whole(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iub" or (labels.dtype.kind == "f" and not (labels % 1).any())


def place(axis: Axis, name: str, labels: ArrayLike, most: int = READABLE) -> np.ndarray:
    """Name an axis, and give its labels' positions: numbers in order stand where they belong.

    Other labels are evenly spaced, and at most `most` of them are written.
    """
    labels = np.asarray(labels)
    axis.set_label_text(words(name))
    if labels.dtype.kind in "iuf" and (np.diff(labels) > 0).all():
        if len(labels) <= 6 and (np.diff(labels) >= np.ptp(labels) / READABLE).all():
            axis.set_ticks(labels)
        elif is_whole(labels):
            axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        return labels
    shown = np.arange(0, len(labels), -(-len(labels) // most))
    texts = [literal(label) for label in labels[shown]]
    crowded = axis.axis_name == "x" and max(map(len, texts)) * len(texts) > 40  # type: ignore[attr-defined]
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axis.set_ticks(shown, texts, **(slanted if crowded else {}))
    return np.arange(len(labels))


def heat_map(ax: Axes, table: ArrayLike, axes: Mapping[str, ArrayLike], **style: Any) -> QuadMesh:
    """`table[y, x]`, with the axes in that order."""
    (y_name, ys), (x_name, xs) = axes.items()
    x, y = place(ax.xaxis, x_name, xs), place(ax.yaxis, y_name, ys)
    return ax.pcolormesh(_edges(x), _edges(y), np.asarray(table, float), rasterized=True, **style)


def colour_bar(shown: Collection, label: str, beside: np.ndarray | None = None) -> Colorbar:
    """Beside the axes that it explains, or beside several that share it."""
    assert shown.axes is not None
    where = {"ax": shown.axes} if beside is None else {"ax": list(beside), "aspect": 35}
    plain = ticker.ScalarFormatter(useOffset=False)
    return shown.axes.figure.colorbar(shown, label=label, format=plain, **where)  # type: ignore[arg-type]


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = (
        np.pad(centres, 1, "reflect", reflect_type="odd")
        if len(centres) > 1
        else centres + np.arange(-1, 2)
    )
    return (padded[1:] + padded[:-1]) / 2


def result_range(amounts: np.ndarray, margin: float = 0) -> tuple[float, float]:
    """The ends of a scale for these results, with `margin` of its span to spare on each side."""
    finite = amounts[np.isfinite(amounts)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    span = max(high - low, _LEAST_SPAN * max(-low, high)) or 1
    middle, reach = (low + high) / 2, span * (0.5 + margin)
    return middle - reach, middle + reach
