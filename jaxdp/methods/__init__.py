"""Value iteration, policy iteration and their kin, and the one loop that runs them."""

from jaxdp.methods.base import Method
from jaxdp.methods.iterate import RUNNING, Evaluation, Iterate
from jaxdp.methods.loop import fixed_point
from jaxdp.methods.operators import Operators
from jaxdp.methods.policy_iteration import PolicyIteration
from jaxdp.methods.stopping import Bound, Request, StoppingRule

#: What a method of your own meets.
__all__ = ["Evaluation", "Iterate", "Operators"]
