"""The trade-off between the objective and a metric."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from jaxdp.limits.frontier import Frontier
from jaxdp.plot.axes import literal, new_axes, words

#: More corners than this are not marked one by one.
_MOST_MARKS = 40


def frontier(
    curve: Frontier,
    marks: Mapping[str, float] | None = None,
    ax: Axes | None = None,
    *,
    costs: bool = False,
) -> Axes:
    """Draw the best objective for each limit on a metric.

    Args:
        curve: What `jaxdp.frontier` returned.
        marks: Limits to point out on the curve, by their names.
        ax: The Matplotlib axes to draw on; by default, those of a new figure.
        costs: Show minus the objective, and call it a cost.

    Returns:
        The axes.

    Example:
        >>> mdp = jaxdp.MDP(np.ones((1, 3, 1)), [[0, 5, 6]], metrics={"fuel": [[0, 1, 3]]})
        >>> curve = jaxdp.frontier(mdp, "fuel", average=True)
        >>> jaxdp.plot.frontier(curve, {"today": 2}).get_xlabel()
        'limit on fuel'
    """
    ax = ax or new_axes()[0]
    usage, best = (np.asarray(x)[: int(curve.count)] for x in (curve.usage, curve.objective))
    best, noun = (0 - best, "least cost") if costs else (best, "best reward")
    ax.plot(usage, best, ".-" if len(usage) <= _MOST_MARKS else "-")
    for name, limit in (marks or {}).items():
        height = np.interp(limit, usage, best, left=np.nan)
        ax.plot(limit, height, "C1o")
        ax.annotate(literal(name), (limit, height), (6, -12), textcoords="offset points")
    ax.set(xlabel=f"limit on {words(curve.metric)}", ylabel=noun, title="What each limit allows")
    ax.ticklabel_format(useOffset=False)
    return ax
