"""The operations from which methods are built, exactly as a textbook defines them.

`solve`, `history` and discount 1 each hand a method their own subclass, so one `step` serves all.
The arithmetic of a backup is in `bellman/operator.py`.
"""

from types import UnionType

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree
lazy import chex

from jaxdp.backend.arrays import norm
from jaxdp.backend.shapes import Integer, LinearMap, Number, Policy, Scalar, Values
from jaxdp.bellman import Backup, Bellman, Chain, Residual
from jaxdp.graph.chains import Inverse
from jaxdp.methods import linear
from jaxdp.methods.iterate import Evaluation, Iterate, Progress


class Operators:
    """What a `Method` may do with the model. Its `step` receives them as `bellman`."""

    damping: float = 1
    #: Whether each backup is sure to shrink the error.
    contracts = False

    def __init__(self, equation: Bellman) -> None:
        self.equation = equation

    @property
    def discount(self) -> Scalar:
        """The model's discount; 1 for the average reward."""
        return self.equation.greatest_discount

    def backup(self, values: Values, last: Iterate) -> Iterate:
        """Back up every state: `v(s) <- max_a [r(s, a) + discount * E v(s')]`.

        Args:
            values: Any finite values `[S]`.
            last: The latest iterate. Its actions stay unless another is really better.

        Returns:
            The new iterate.

        Raises:
            ValueError: If the values have another shape.
        """
        _check(last, Iterate, "backup(values, last)")
        _check(values, jax.Array | np.ndarray, "backup(values, last)")
        chex.assert_equal_shape([values, last.previous], exception_type=ValueError)
        values, size = self.shifted(jnp.asarray(values, self.equation.dtype))
        backup, carried = self.maximise(values, size, last)
        residual = Residual.of(self.equation, values, size, backup, last.policy)
        progress = last.spending(1).progress._replace(steps=last.progress.steps + 1)
        return Iterate(values, backup, residual, progress, carried, self.damping)

    def backup_in_place(self, last: Iterate) -> Iterate:
        """A Gauss-Seidel pass, then an ordinary backup of its result, which gives the bound.

        Args:
            last: The latest iterate.

        Returns:
            The new iterate, whose `previous` values are the result of the pass.
        """
        return self.backup(self.equation.pass_in_place(last.previous), last.spending(1))

    def evaluate(self, last: Iterate, steps: int | None = None) -> Evaluation:
        """Policy evaluation: solve `v = r + discount * P v` for the policy of `last`.

        Args:
            last: The latest iterate.
            steps: Instead of solving, take so many backups under that policy from `last.values`.

        Returns:
            An `Evaluation`, to pass to `improve`.
        """
        _check(last, Iterate, "evaluate(last)")
        if steps is None:
            return self.evaluate_exactly(last)
        operator, b = self.correction_equation(last)
        found = linear.iterate(operator, b, self.damping * b, steps, damping=self.damping)
        return self.corrected(last, *found)

    def improve(self, evaluation: Evaluation) -> Iterate:
        """Policy improvement: take the best action in each state, given a policy's values.

        Args:
            evaluation: From `evaluate`.

        Returns:
            The new iterate: a `backup` of those values.
        """
        _check(evaluation, Evaluation, "improve(bellman.evaluate(last))")
        return self.backup(evaluation.values, evaluation.of)

    # The rest is for the package's own subclasses and methods.

    def start(self, values: Values | None, policy: Policy | None, margin: Number) -> Iterate:
        """The first backup, by default of zeros. `policy` stays where it is within `margin`."""
        zeros = jnp.zeros(self.equation.num_states, self.equation.dtype)
        previous, size = (zeros, zeros[0]) if values is None else self.shifted(values)
        backup = self.equation.backup(None if values is None else previous, policy, margin)
        residual = Residual.of(self.equation, previous, size, backup, None)
        if values is not None:
            # The better they fit, the fewer actions are likely to change.
            residual = residual._replace(changed=jnp.fmin(residual.span / residual.values_span, 1))
        progress = Progress.after_first_backup(self.equation.dtype)
        return Iterate(previous, backup, residual, progress, None, self.damping)

    def shifted(self, values: Values) -> tuple[Values, Scalar]:
        """The values to back up in place of these, and their norm."""
        return values, norm(lax.stop_gradient(values))

    def maximise(self, values: Values, size: Scalar, last: Iterate) -> tuple[Backup, PyTree]:
        """The backup itself, and what the new iterate carries."""
        margin = self.equation.tie_margin(size)
        return self.equation.backup(values, last.policy, margin), last.carried

    def chain(self, last: Iterate) -> Chain:
        return self.equation.linear_chain(last.previous, last.backup)

    def correction_equation(
        self, last: Iterate, chain: Chain | None = None
    ) -> tuple[LinearMap, Values]:
        """`M` and `b` in `x = b + M x`, where `last.previous + x` are its policy's values.

        Solving for this small change, and not for the values, keeps the rounding small too.
        """
        chain = chain or self.chain(last)
        residual = last.backup.values - last.backup.gap - last.previous
        return lambda x: chain.discounted(chain.expect(x)), residual

    def inverse(self, chain: Chain) -> Inverse | None:
        """For the `correction_equation`, if the chain is narrow."""
        return chain.inverse()

    def evaluate_exactly(self, last: Iterate) -> Evaluation:
        chain = self.chain(last)
        inverse = self.inverse(chain)
        correction, _, work = linear.solve(
            *self.correction_equation(last, chain),
            damping=self.damping,
            inverse=inverse,
        )
        return self.corrected(last, correction, work)

    def corrected(self, last: Iterate, correction: Values, work: Integer) -> Evaluation:
        return Evaluation(last.previous + correction, last.spending(work))


def _check(argument: object, kind: type | UnionType, usage: str) -> None:
    if not isinstance(argument, kind):
        raise TypeError(f"the call is bellman.{usage}; it was given {type(argument).__name__}")
