"""Which parameter matters most, and where along one the policy changes."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import ticker
from numpy.typing import ArrayLike

from jaxdp.plot.axes import inches_for, new_axes, words
from jaxdp.plot.infinite import mark_infinite
from jaxdp.plot.scales import AmountScale


def elasticities(elasticities: Mapping[str, float]) -> np.ndarray:
    """Draw a bar for each parameter's elasticity, on a new figure.

    The largest in size is at the top. One that is not finite is left out.

    Args:
        elasticities: By each parameter's name, the percentage by which the result changes if the
            parameter grows by 1%.

    Returns:
        An array `[1]` of the Matplotlib axes.

    Raises:
        ValueError: If no elasticity is finite.

    Example:
        >>> (ax,) = jaxdp.plot.elasticities({"move_cost": -0.1, "price": 1.1})
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['price', 'move cost']
    """
    finite = [name for name, amount in elasticities.items() if np.isfinite(amount)]
    if not finite:
        raise ValueError("there is no elasticity to plot")
    names = sorted(finite, key=lambda name: -abs(elasticities[name]))
    lengths = np.array([elasticities[name] for name in names], float)

    axes = new_axes(1, (5.5, 1.3 + 0.32 * max(len(names), 3)), margin=inches_for(names))
    ax, captions = axes[0], [words(name) for name in names]
    colours = np.where(lengths < 0, "C3", "C0")
    bars = ax.barh(range(len(names)), lengths, color=colours, tick_label=captions)
    ax.bar_label(bars, fmt="{:.3g}", padding=3, size=9)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set(xmargin=0.25, ylim=(len(names) - 0.4, -0.6), title="Which parameter matters most")
    ax.set_xlabel("elasticity: % change in the result for a 1% rise in the parameter")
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

    above.plot(points, values)
    above.plot(inner, values[1:-1], "C1.", label="the policy changes")
    above.set_ylim(AmountScale(label, values).label_axis(above.yaxis))
    above.set_title(f"{count or 'No'} breakpoint{'s' * (count != 1)} along {words(parameter)}")
    mark_infinite(above, points, values)
    above.legend()

    below.vlines(inner, 0, changes, "C1")
    below.set(xlabel=words(parameter), ylabel="states that change")
    below.set_ylim(0, 1.05 * changes.max(initial=1))
    below.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    below.ticklabel_format(axis="x", useOffset=False)
    return axes
