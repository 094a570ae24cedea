"""Which parameter matters most, and where along one the policy changes."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from numpy.typing import ArrayLike

from jaxdp.plot.axes import annotate, inches_for, new_axes, words
from jaxdp.plot.scales import AmountScale

#: Up to this many breakpoints are marked boldly, and written out where there is room.
_FEW_BREAKPOINTS = 25
#: The written breakpoints that fit side by side along the range.
_LABELS_ACROSS = 55


def elasticities(elasticities: Mapping[str, float]) -> np.ndarray:
    """Draw a bar for each parameter's elasticity, on a new figure.

    The largest in size is at the top. One that is not finite is marked "undefined", at the bottom.

    Args:
        elasticities: By each parameter's name, the percentage by which the result changes if the
            parameter grows by 1%.

    Returns:
        An array `[1]` of the Matplotlib axes.

    Raises:
        ValueError: If there is no elasticity.

    Example:
        >>> (ax,) = jaxdp.plot.elasticities({"move_cost": -0.1, "price": 1.1})
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['price', 'move cost']
    """
    if not elasticities:
        raise ValueError("there is no elasticity to plot")
    amounts = np.array(list(elasticities.values()), float)
    lengths = np.where(np.isfinite(amounts), amounts, 0)
    order = np.lexsort((-np.abs(lengths), ~np.isfinite(amounts)))
    amounts, lengths, names = amounts[order], lengths[order], np.array(list(elasticities))[order]

    axes = new_axes(1, (5.5, 1.3 + 0.32 * max(len(names), 3)), margin=inches_for(names))
    ax, rows = axes[0], np.arange(len(names))
    bars = ax.barh(rows, lengths, color=np.where(lengths < 0, "C3", "C0"))
    texts = [f"{x + 0:.3g}" if np.isfinite(x) else "undefined" for x in amounts]
    ax.bar_label(bars, texts, padding=3, size=9)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.set_yticks(rows, [words(name) for name in names])
    low, high = min(lengths.min(), 0), max(lengths.max(), 0)
    room = 0.25 * (high - low) or 1
    ax.set(
        xlim=(low - room * (low < 0), high + room),
        ylim=(len(names) - 0.4, -0.6),
        xlabel="elasticity: % change in the result for a 1% rise in the parameter",
        title="Which parameter matters most",
    )
    return axes


def breakpoints(
    parameter: str, points: ArrayLike, values: ArrayLike, changes: ArrayLike, label: str = "value"
) -> np.ndarray:
    """Draw the optimal value along a parameter, and below it where the policy changes.

    Args:
        parameter: The parameter's name.
        points: `[n + 2]`: the start of the range, the `n` breakpoints in order, and its end.
        values: `[n + 2]`: the optimal value at each point. Straight lines join them.
        changes: `[n]`: the number of states whose action changes at each breakpoint.
        label: What the values are, for their axis.

    Returns:
        An array `[2]` of a new figure's Matplotlib axes: the values', and the changes'.

    Raises:
        ValueError: If the shapes do not agree.

    Example:
        >>> above, below = jaxdp.plot.breakpoints("move_cost", [0, 1.5, 4], [430, 422, 415], [3])
        >>> above.get_title()
        '1 breakpoint along move cost'
    """
    points, values, changes = (np.asarray(x, float) for x in (points, values, changes))
    if changes.ndim != 1 or not points.shape == values.shape == (len(changes) + 2,):
        raise ValueError(
            "points and values must each have two more entries than changes, for the range's "
            f"ends; their shapes are {points.shape}, {values.shape} and {changes.shape}"
        )
    figure = plt.figure(figsize=(8, 5.8), layout="constrained")
    above, below = axes = figure.subplots(2, sharex=True, height_ratios=[3, 2])
    inner, count = points[1:-1], len(changes)
    few = count <= _FEW_BREAKPOINTS

    above.plot(points, values)
    above.plot(inner, values[1:-1], "C1o", markersize=5 if few else 2, label="the policy changes")
    above.set_ylim(AmountScale(label, values).label_axis(above.yaxis))
    above.set_title(f"{count or 'No'} breakpoint{'s' * (count != 1)} along {words(parameter)}")

    below.vlines(inner, 0, changes, "C1", linewidth=2 if few else 0.8)
    below.set(xlabel=words(parameter), ylabel="states that change")
    below.set_ylim(0, changes.max(initial=1) * (1.4 if few else 1.05))
    below.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    below.ticklabel_format(axis="x", useOffset=False)
    if count:
        above.legend()
    else:
        message = "One policy is best over the whole range"
        below.text(0.5, 0.5, message, ha="center", va="center", transform=below.transAxes)
    # Of breakpoints that are too close to read, only the one that changes most is written out.
    written: list[float] = []
    for index in np.argsort(-changes, kind="stable") if few else ():
        point, tip = inner[index], (inner[index], changes[index])
        if all(abs(point - other) > np.ptp(points) / _LABELS_ACROSS for other in written):
            written.append(point)
            annotate(below, f"{point:.4g}", tip, (0, 3), rotation=90, ha="center", va="bottom")
    return axes
