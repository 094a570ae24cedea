"""Pictures. Each function draws on the axes given, or on a new figure, and returns them."""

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
