"""Pictures, by Matplotlib. Functions return their axes; `ax.figure.savefig(path)` saves them."""

from jaxdp.plot.frontier import frontier
from jaxdp.plot.sensitivity import breakpoints, elasticities
from jaxdp.plot.states import convergence, grid, iterates, policy, solution, values
from jaxdp.plot.sweeps import sweep

__all__ = [
    "breakpoints",
    "convergence",
    "elasticities",
    "frontier",
    "grid",
    "iterates",
    "policy",
    "solution",
    "sweep",
    "values",
]
