"""Policy iteration, with exact, truncated or inexact evaluation.

Each method solves for the correction `x` that takes the values `v` to those of the policy:
`x = (T_π v - v) + discount * P_π x`.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.models.arrays import norm, on_cpu
from jaxdp.models.pairs import Table
from jaxdp.models.record import static
from jaxdp.solvers import linear
from jaxdp.solvers.bellman import Chain
from jaxdp.solvers.bounds import Criterion, Discounted
from jaxdp.solvers.linear import Effort, Operator
from jaxdp.solvers.loop import Iterate, Method, Rescue

#: From this many states, memory traffic outweighs the longer compilation of a rough evaluation.
_LARGE = 8192
#: The residual that float32 surely reaches, as a share of the first, up to this discount.
_ROUGH_SHARE, _ROUGH_DISCOUNT = 1e-5, 0.9999
_WAITING_STEPS = 48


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


def _evaluation(criterion: Criterion, at: Iterate, rough: bool = False) -> tuple[Operator, Array]:
    """The operator and the right-hand side for the policy of the last backup."""
    bellman, backup = criterion.bellman, at.backup
    chain = bellman.chain(backup.policy, backup.log_probabilities)
    residual = backup.values - backup.gap - at.values
    residual -= jnp.where(bellman.closed, at.residual.middle, 0)
    leak = criterion.leak(at.standstills)
    discount = bellman.discount if leak is None else bellman.discount - leak
    if not rough:
        return deflated(chain, discount, bellman.closed), residual
    assert isinstance(chain.pairs, Table)
    chain = chain._with(pairs=chain.pairs._with(form=chain.pairs.form.roughly()))
    operator = deflated(chain, discount.astype(jnp.float32), bellman.closed)
    return lambda x: operator(x).astype(jnp.float32), residual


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
        damping, steps = criterion.damping, int(self.evaluation_steps)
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
        bellman, states, damping = criterion.bellman, at.values.size, criterion.damping
        share = jnp.minimum(0.1, 0.2 * at.residual.changed) / (1 + at.idle.astype(bellman.dtype))
        scale = jnp.minimum(at.residual.span, 2 * at.record)
        target = jnp.maximum(share * scale, 0.9 * jnp.minimum(at.goal, scale / 2)) / 2
        # News crosses at least one state a backup, so a longer wait is not for better actions.
        final = (at.residual.changed == 0) | (at.idle > states)
        discounted = isinstance(criterion, Discounted)
        # While better actions spread but the residual stands still, accuracy is wasted.
        waiting = ~final & (at.idle > 2) & discounted
        effort = memory._replace(
            pause=jnp.where(waiting, jnp.maximum(memory.pause, 1), memory.pause)
        )

        def fine() -> tuple[Array, Any, Any]:
            return linear.improve(*_evaluation(criterion, at), target, effort, final, damping)

        def krylov(operator: Operator, residual: Array, size: Array) -> tuple[Array, Any, Any]:
            goal = jnp.maximum(target / size, _ROUGH_SHARE).astype(residual.dtype)
            return linear.improve(operator, residual, goal, effort, final)

        def plain(operator: Operator, residual: Array, size: Any = 1) -> tuple[Array, Any, Any]:
            correction, work = linear.iterate(operator, residual, residual, _WAITING_STEPS)
            return correction, effort._replace(pause=effort.pause - 1), work

        def rough() -> tuple[Array, Any, Any]:
            """In float32, which halves the traffic. The next backup corrects what it misses."""
            operator, residual = _evaluation(criterion, at, rough=True)
            size = jnp.maximum(norm(residual), jnp.finfo(bellman.dtype).tiny)
            correction, learnt, work = lax.cond(
                pausing,
                functools.partial(plain, operator),
                functools.partial(krylov, operator),
                (residual / size).astype(jnp.float32),
                size,
            )
            return correction * size, learnt, work

        wide = bellman.dtype == jnp.float64 and isinstance(bellman.pairs, Table)
        if wide and states >= _LARGE and on_cpu() and discounted:
            pausing = ~final & (effort.pause > 0)
            easy = (bellman.discount <= _ROUGH_DISCOUNT) & ((at.idle <= 2) | pausing)
            ways, way = [fine, rough], easy.astype(jnp.int32)
            if bellman.facts.episodic is not None:
                # News of a distant end is too faint for float32.
                ways.append(lambda: plain(*_evaluation(criterion, at)))
                way = jnp.where(pausing, 2, way)
            correction, effort, work = lax.switch(way, ways)
        else:
            correction, effort, work = fine()
        return at.values + correction, effort, work

    def rescue(self, criterion: Criterion) -> Rescue | None:
        def factorise(at: Iterate, effort: Effort) -> tuple[Array, Effort]:
            operator, residual = _evaluation(criterion, at)
            correction = linear.direct(operator, residual, criterion.damping * residual)
            return at.values + correction, effort._replace(stuck=jnp.array(False))

        small = criterion.bellman.pairs.shape[0] <= linear.DIRECT_LIMIT
        return Rescue(lambda effort: effort.stuck, factorise) if small else None

    def opening(self) -> Method | None:
        return ModifiedPolicyIteration()
