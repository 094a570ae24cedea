"""The default method: policy iteration that evaluates only as well as is useful."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import norm, on_cpu
from jaxdp.criteria.bounds import Criterion, Discounted
from jaxdp.methods import linear
from jaxdp.methods.linear import Effort, Operator
from jaxdp.methods.loop import Iterate, Method, Rescue
from jaxdp.methods.policy_iteration import ModifiedPolicyIteration, correction_equation
from jaxdp.model.pairs import Pairs, Table

#: From this many states, memory traffic outweighs the longer compilation of `_for_large_models`.
_LARGE = 8192
#: The residual that float32 surely reaches, as a share of the first, up to this discount.
_ROUGH_SHARE, _ROUGH_DISCOUNT = 1e-5, 0.9999
_WAITING_STEPS = 48

#: A correction to the values, the effort for next time, and the work.
Result = tuple[Array, Effort, Array]


class _Aim(NamedTuple):
    """The arguments of `linear.improve` that say how hard to try."""

    target: Array
    effort: Effort
    final: Array


class InexactPolicyIteration(Method):
    """Evaluate by Krylov steps, roughly while many actions still change.

    The accuracy asked of the evaluation tends to 0 and its budget grows whenever the residual
    stops halving, so it converges even where every Krylov step fails.
    """

    def start(self) -> Any:
        return Effort.fresh()

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        bellman, states = criterion.bellman, at.values.size
        share = jnp.minimum(0.1, 0.2 * at.residual.changed) / (1 + at.idle.astype(bellman.dtype))
        scale = jnp.minimum(at.residual.span, 2 * at.record)
        target = jnp.maximum(share * scale, 0.9 * jnp.minimum(at.goal, scale / 2)) / 2
        # News crosses at least one state a backup, so a longer wait is not for better actions.
        final = (at.residual.changed == 0) | (at.idle > states)
        discounted = isinstance(criterion, Discounted)
        # While better actions spread but the residual stands still, accuracy is wasted.
        waiting = ~final & (at.idle > 2) & discounted
        effort = memory._replace(pause=jnp.maximum(memory.pause, waiting))

        wide = bellman.dtype == jnp.float64 and isinstance(bellman.pairs, Table)
        large = wide and discounted and states >= _LARGE and on_cpu()
        improve = _for_large_models if large else _improve
        evaluate = functools.partial(improve, criterion, at, _Aim(target, effort, final))
        if discounted and at.leaders is None and _rows_cost_more_than_backups(bellman.pairs):
            backed_up = at.backup.values - at.values, memory, jnp.int32(0)
            evaluate = functools.partial(lax.cond, _racing(at), lambda: backed_up, evaluate)
        correction, effort, work = evaluate()
        return at.values + correction, effort, work

    def rescue(self, criterion: Criterion) -> Rescue | None:
        def factorise(at: Iterate, effort: Effort) -> tuple[Array, Effort]:
            operator, residual = correction_equation(criterion, at)
            correction = linear.direct(operator, residual, criterion.damping * residual)
            return at.values + correction, effort._replace(stuck=jnp.array(False))

        small = criterion.bellman.pairs.shape[0] <= linear.DIRECT_LIMIT
        return Rescue(lambda effort: effort.stuck, factorise) if small else None

    def opening(self) -> Method | None:
        return ModifiedPolicyIteration()


def _rows_cost_more_than_backups(pairs: Pairs) -> bool:
    """Copying a policy's rows into fresh memory takes as long as reading them thirty times."""
    return isinstance(pairs, Table) and pairs.is_large and pairs.shape[1] > 1 and on_cpu()


def _racing(at: Iterate) -> Array:
    """Whether there have been only backups so far, each cutting the residual about tenfold."""
    pace = 3 * (at.residual.top - at.residual.bottom) * 0.1 ** (at.steps - 1).astype(at.bound.dtype)
    return (at.work == at.steps) & (at.residual.span <= pace)


def _improve(criterion: Criterion, at: Iterate, aim: _Aim) -> Result:
    operator, residual = correction_equation(criterion, at)
    return linear.improve(operator, residual, *aim, criterion.damping)


def _for_large_models(criterion: Criterion, at: Iterate, aim: _Aim) -> Result:
    """In float32 while that works, which halves the traffic; the next backup mends the rest."""
    bellman, pausing = criterion.bellman, ~aim.final & (aim.effort.pause > 0)

    def plain(operator: Operator, residual: Array) -> Result:
        correction, work = linear.iterate(operator, residual, residual, _WAITING_STEPS)
        return correction, aim.effort._replace(pause=aim.effort.pause - 1), work

    def rough() -> Result:
        operator, residual = correction_equation(criterion, at, rough=True)
        size = jnp.maximum(norm(residual), jnp.finfo(bellman.dtype).tiny)
        b = (residual / size).astype(jnp.float32)
        target = jnp.maximum(aim.target / size, _ROUGH_SHARE).astype(jnp.float32)
        correction, effort, work = lax.cond(
            pausing,
            lambda: plain(operator, b),
            lambda: linear.improve(operator, b, target, aim.effort, aim.final),
        )
        return correction * size, effort, work

    ways = [lambda: _improve(criterion, at, aim), rough]
    way = ((bellman.discount <= _ROUGH_DISCOUNT) & ((at.idle <= 2) | pausing)).astype(jnp.int32)
    if bellman.facts.episodic is not None:
        # News of a distant end is too faint for float32.
        ways.append(lambda: plain(*correction_equation(criterion, at)))
        way = jnp.where(pausing, 2, way)
    return lax.switch(way, ways)
