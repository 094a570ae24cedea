"""Policy iteration, with exact, truncated or inexact evaluation.

Each method solves for the correction `x` that takes the values `v` to those of the policy:
`x = (T_π v - v) + discount * P_π x`.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxdp.models.arrays import reduce_together
from jaxdp.models.record import static
from jaxdp.solvers import linear
from jaxdp.solvers.bellman import Chain
from jaxdp.solvers.bounds import Criterion
from jaxdp.solvers.linear import Effort, Operator
from jaxdp.solvers.loop import Iterate, Method


def mean(values: Array) -> Array:
    return reduce_together(total=[values])[0] / values.size


def deflated(chain: Chain, discount: Any, closed: Any) -> Operator:
    """`discount * P_π`, without its eigenvalue on constant vectors if the chain is closed.

    That eigenvalue is what makes high discounts slow, and the constant does not matter: the
    error bound recovers it.
    """

    def operator(values: Array) -> Array:
        if closed is False:
            return discount * chain.expect(values)
        return discount * (chain.expect(values) - jnp.where(closed, mean(values), 0))

    return operator


def _evaluation(criterion: Criterion, at: Iterate) -> tuple[Operator, Array]:
    """The operator and the right-hand side for the policy of the last backup."""
    bellman, backup = criterion.bellman, at.backup
    chain = bellman.chain(backup.policy, backup.log_probabilities)
    residual = backup.values - backup.gap - at.values
    residual -= jnp.where(bellman.closed, at.residual.middle, 0)
    if criterion.leak:
        # Forget what earlier policies put between classes that no longer differ in gain.
        residual -= jnp.where(at.residual.changed > 0, criterion.leak * at.values, 0)
    return deflated(chain, bellman.discount * (1 - criterion.leak), bellman.closed), residual


class PolicyIteration(Method):
    """Howard's method: evaluate each policy as exactly as rounding allows, then improve it."""

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        operator, residual = _evaluation(criterion, at)
        correction, _, work = linear.solve(operator, residual, damping=criterion.damping)
        return at.values + correction, memory, work

    def opening(self) -> Method | None:
        return None


class ModifiedPolicyIteration(Method):
    """After each improving backup, `evaluation_steps` more under the same policy."""

    evaluation_steps: int = static(default=20)

    def __post_init__(self) -> None:
        steps = self.evaluation_steps
        if not hasattr(steps, "__index__") or steps < 0:
            raise ValueError(f"evaluation_steps must be an integer from 0 up, not {steps!r}")

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        operator, residual = _evaluation(criterion, at)
        damping, steps = criterion.damping, self.evaluation_steps
        correction, work = linear.iterate(
            operator, residual, damping * residual, steps, None, damping
        )
        return at.values + correction, memory, work


class InexactPolicyIteration(Method):
    """The default: evaluate by Krylov steps, roughly while many actions still change.

    The accuracy asked of the evaluation tends to 0 and its budget grows whenever the residual
    stops halving, so it converges even where every Krylov step fails.
    """

    def start(self) -> Any:
        return Effort.fresh()

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        operator, residual = _evaluation(criterion, at)
        share = jnp.minimum(0.1, 0.2 * at.residual.changed) / (1 + at.idle.astype(residual.dtype))
        scale = jnp.minimum(at.residual.span, 2 * at.record)
        target = jnp.maximum(share * scale, 0.9 * jnp.minimum(at.goal, scale / 2)) / 2
        # News crosses at least one state a backup, so a longer wait is not for better actions.
        final = (at.residual.changed == 0) | (at.idle > residual.size)
        correction, effort, work = linear.improve(
            operator, residual, target, memory, final, criterion.damping
        )
        return at.values + correction, effort, work

    def opening(self) -> Method | None:
        return ModifiedPolicyIteration()
