"""Pictures, by Matplotlib. Functions return their axes; `ax.figure.savefig(path)` saves them."""

from jaxdp.plot.fonts import MissingFontWarning
from jaxdp.plot.sensitivity import breakpoints, elasticities
from jaxdp.plot.states import convergence, grid, iterates, policy, solution, values
from jaxdp.plot.sweeps import sweep

__all__ = [
    "MissingFontWarning",
    "breakpoints",
    "convergence",
    "elasticities",
    "grid",
    "iterates",
    "policy",
    "solution",
    "sweep",
    "values",
]
