"""Policy iteration (Sutton and Barto, section 4.3).

    repeat:
        evaluate:  solve V(s) = r(s, π(s)) + discount * E V(s') for V
        improve:   π(s) <- argmax_a [r(s, a) + discount * E V(s')], for every state s
    until the improvement's change in V proves the tolerance

The book stops when π is stable. V then no longer changes, so this test includes that one.

`step` is the body: `last` holds π, and `memory` is for methods that keep more. `loop.py` repeats
it, `stopping.py` is the test, and `operators.py` has the two halves.
"""

from jaxtyping import PyTree

from jaxdp.backend import static
from jaxdp.methods.base import Method
from jaxdp.methods.iterate import Iterate
from jaxdp.methods.operators import Operators


class PolicyIteration(Method):
    """Howard's method: evaluate each policy as exactly as rounding allows, then improve it."""

    #: It begins with an evaluation, where value iteration begins with a backup.
    starts_from_policy = True

    def step(self, bellman: Operators, last: Iterate, memory: PyTree) -> tuple[Iterate, PyTree]:
        evaluation = bellman.evaluate(last)
        return bellman.improve(evaluation), memory


class ModifiedPolicyIteration(Method):
    """Policy iteration whose evaluation is cut short.

    Args:
        evaluation_steps: The backups under the same policy that follow each improvement.

    Raises:
        ValueError: If that is not an integer from 0 up.
    """

    evaluation_steps: int = static(default=20)

    def __post_init__(self) -> None:
        steps = self.evaluation_steps
        if not hasattr(steps, "__index__") or steps < 0:
            raise ValueError(f"evaluation_steps must be an integer from 0 up, not {steps!r}")

    def step(self, bellman: Operators, last: Iterate, memory: PyTree) -> tuple[Iterate, PyTree]:
        evaluation = bellman.evaluate(last, steps=int(self.evaluation_steps))
        return bellman.improve(evaluation), memory
