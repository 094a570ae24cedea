"""Value iteration (Sutton and Barto, section 4.4).

    repeat:
        V(s) <- max_a [r(s, a) + discount * E V(s')], for every state s
    until the change in V proves the tolerance

`step` is the body: `last` holds V, and `memory` is for methods that keep more. `loop.py` repeats
it, `stopping.py` is the test, and `Bellman.backup` in `bellman/operator.py` takes the maximum.
"""

from jaxtyping import PyTree

from jaxdp.backend import static
from jaxdp.methods.base import Method
from jaxdp.methods.iterate import Iterate
from jaxdp.methods.operators import Operators


class ValueIteration(Method):
    """Back up every state, again and again.

    Args:
        in_place: Whether each state sees the new values of those before it in C order
            (Gauss-Seidel), as in the book's box. That is slower on arrays.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> print(f"{jaxdp.solve(mdp, jaxdp.ValueIteration()).values[0, 0]:.2f}")
        421.41
    """

    in_place: bool = static(default=False)

    def step(self, bellman: Operators, last: Iterate, memory: PyTree) -> tuple[Iterate, PyTree]:
        if self.in_place:
            return bellman.backup_in_place(last), memory
        # The backup also takes `last`, whose actions it keeps where they tie with the best.
        return bellman.backup(last.values, last), memory
