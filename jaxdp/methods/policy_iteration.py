"""Policy iteration, with exact or truncated evaluation.

Each method solves for the correction `x` that takes the values `v` to those of the policy:
`x = (T_π v - v) + discount * P_π x`.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxdp.backend.record import static
from jaxdp.bellman.operator import Chain
from jaxdp.criteria.bounds import Criterion
from jaxdp.methods import linear
from jaxdp.methods.linear import Operator
from jaxdp.methods.loop import Iterate, Method
from jaxdp.model.pairs import Table


def deflated(chain: Chain, discount: Any, closed: Any) -> Operator:
    """`discount * P_π`, without its eigenvalue on constant vectors if the chain is closed.

    That eigenvalue is what makes high discounts slow, and the constant does not matter: the
    error bound recovers it.
    """

    def operator(values: Array) -> Array:
        if closed is False:
            return discount * chain.expect(values)
        return discount * (chain.expect(values) - jnp.where(closed, values.mean(), 0))

    return operator


def correction_equation(
    criterion: Criterion, at: Iterate, rough: bool = False
) -> tuple[Operator, Array]:
    """The operator and the right-hand side for the policy of the last backup."""
    bellman, backup = criterion.bellman, at.backup
    if at.leaders is None:
        chain = bellman.chain(backup.policy, backup.log_probabilities)
    else:
        chain = Chain(at.leaders.chain, None, None)
    residual = backup.values - backup.gap - at.values
    residual -= jnp.where(bellman.closed, at.residual.middle, 0)
    leak = criterion.leak(at.standstills)
    discount = bellman.discount if leak is None else bellman.discount - leak
    if not rough:
        return deflated(chain, discount, bellman.closed), residual
    assert isinstance(chain.pairs, Table)
    chain = chain._with(pairs=chain.pairs._with(form=chain.pairs.form.float32_approximation()))
    operator = deflated(chain, discount.astype(jnp.float32), bellman.closed)
    return lambda x: operator(x).astype(jnp.float32), residual


class PolicyIteration(Method):
    """Howard's method: evaluate each policy as exactly as rounding allows, then improve it."""

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        operator, residual = correction_equation(criterion, at)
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
        operator, residual = correction_equation(criterion, at)
        damping, steps = criterion.damping, int(self.evaluation_steps)
        correction, work = linear.iterate(
            operator, residual, damping * residual, steps, None, damping
        )
        return at.values + correction, memory, work
