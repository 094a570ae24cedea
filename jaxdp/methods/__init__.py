"""Value iteration, policy iteration and their kin, and the one loop that runs them."""

from jaxdp.methods.iterate import Evaluation, Iterate
from jaxdp.methods.operators import Operators

__all__ = ["Evaluation", "Iterate", "Operators"]
