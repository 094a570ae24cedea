"""Matrix-free solution of `x = b + M x`, the equation of policy evaluation.

BiCGStab does most of the work. It can break down, on cycles and on one-way flows, so its best
iterate is kept and plain iteration or, for a small system, an LU factorisation stands behind it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import inner, norm, unit_roundoff
from jaxdp.backend.batching import when, with_constants

#: A linear function `[S] -> [S]`.
Operator = Callable[[Array], Array]

KRYLOV_STEPS = 20
PLAIN_STEPS = 16
MAX_LEVEL = 13
#: The largest system that is ever factorised.
DIRECT_LIMIT = 2048


class Effort(NamedTuple):
    """What earlier attempts on similar systems have taught."""

    #: Budgets are doubled this many times.
    level: Array
    #: Krylov attempts that failed in a row.
    failures: Array
    #: Attempts to go before the next one that tries Krylov steps.
    pause: Array
    #: Whether the last attempt fell short at about the cost of `direct`.
    stuck: Array

    @staticmethod
    def fresh() -> "Effort":
        return Effort(jnp.int32(0), jnp.int32(0), jnp.int32(0), jnp.array(False))


def improve(
    operator: Operator, b: Array, target: Array, effort: Effort, final: Any, damping: Any = 1
) -> tuple[Array, Effort, Array]:
    """Work towards a residual of at most `target`, on a budget. The result is always finite.

    `final` says that the same system will come back if this falls short, so the budget should
    grow. Returns the estimate, the effort for next time and the operator applications spent.
    """
    scale = norm(b)
    scale = jnp.where(scale > 0, scale, 1)
    b, target = b / scale, target / scale
    trying = (effort.pause == 0) | final
    x, residual, work = _bicgstab(
        operator, b, target, jnp.where(trying, KRYLOV_STEPS << effort.level, 0), final
    )
    short = residual > target
    failed = short & (residual > 0.5)

    budget = jnp.where(failed, PLAIN_STEPS << effort.level, 0)
    x, plain_work = iterate(operator, b, jnp.where(failed, b, x), budget, target, damping)
    failures = jnp.where(trying, jnp.where(failed, effort.failures + 1, 0), effort.failures)
    pause = jnp.where(trying, (1 << jnp.minimum(2 * failures, 8)) - 1, effort.pause - 1)
    level = jnp.minimum(effort.level + (short & final), MAX_LEVEL)
    stuck = short & (b.size <= DIRECT_LIMIT) & (KRYLOV_STEPS << effort.level >= b.size // 6)
    return x * scale, Effort(level, failures, pause, stuck), work + plain_work


def iterate(
    operator: Operator, b: Array, x: Array, steps: Any, target: Any = None, damping: Any = 1
) -> tuple[Array, Array]:
    """`x <- b + M x`, `steps` times or until the residual is `target`; and the steps taken.

    A traced number of steps is rounded down to an even one.
    """

    def step(x: Array) -> Array:
        return x + damping * (b + operator(x) - x) if damping != 1 else b + operator(x)

    # Steps go in pairs: one alone cannot write where it reads, so it would be copied back.
    def pair(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, count, going = carry
        halfway = lax.optimization_barrier(step(x))
        x = step(halfway)
        if target is not None:
            going = norm(x - halfway) > damping * target
        return x, count + 2, going

    start = (x, jnp.int32(0), jnp.array(True))
    x, count, _ = lax.while_loop(lambda carry: carry[2] & (carry[1] + 1 < steps), pair, start)
    odd = isinstance(steps, int) and steps % 2
    return (step(x), count + 1) if odd else (x, count)


class _Krylov(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    rho: Array
    size: Array
    best: Array
    best_size: Array
    steps: Array


def _bicgstab(
    operator: Operator, b: Array, target: Array, budget: Array, final: Any
) -> tuple[Array, ...]:
    """The best iterate, taken one plain step further; its residual; and the work. `|b| <= 1`."""
    # Past this growth the recurrence has lost the digits that convergence would need.
    blown_up = unit_roundoff(b.dtype) ** -0.5

    def step(k: _Krylov) -> _Krylov:
        image = k.direction - operator(k.direction)
        alpha = k.rho / inner(b, image)
        half = k.residual - alpha * image
        half_image = half - operator(half)
        along, length = inner(half_image, half), inner(half_image, half_image)
        omega = jnp.where(length > 0, along / length, 1)
        x = k.x + alpha * k.direction + omega * half
        residual = half - omega * half_image
        size, rho = norm(residual), inner(b, residual)
        direction = residual + (rho / k.rho) * (alpha / omega) * (k.direction - omega * image)
        # While it falls fast, the plain step that `best` takes should cut the residual further.
        # A final solve does not count on that, because falling short would cost a backup.
        fast = jnp.logical_not(final) & (size < k.size / 4)
        ahead = jnp.where(fast, size * jnp.sqrt(jnp.maximum(size / k.size, 0.01)), size)
        better = ahead < k.best_size
        best = jnp.where(better, x + residual, k.best)
        best_size = jnp.where(better, ahead, k.best_size)
        return _Krylov(x, residual, direction, rho, size, best, best_size, k.steps + 1)

    size, rho = norm(b), inner(b, b)
    start = _Krylov(jnp.zeros_like(b), b, b, rho, size, b, size, jnp.int32(0))
    end = lax.while_loop(
        lambda k: (k.best_size > target) & (k.size < blown_up) & (k.steps < budget), step, start
    )
    # A singular system can shrink the recurrence's residual while x runs away.
    sane = norm(end.best) * unit_roundoff(b.dtype) < 1e-2
    return jnp.where(sane, end.best, b), jnp.where(sane, end.best_size, size), 2 * end.steps


def direct(operator: Operator, b: Array, otherwise: Array) -> Array:
    """The solution by LU, or `otherwise` if that does not even halve the residual."""
    apply, constants = with_constants(operator, b)

    # One member of a batch at a time, or a rare fallback would reserve S x S for each.
    @jax.custom_batching.sequential_vmap
    def solve(constants: list[Array], b: Array) -> tuple[Array, Array]:
        states = jnp.arange(b.size, dtype=jnp.int32)

        def column(state: Array) -> Array:
            unit = (states == state).astype(b.dtype)
            return unit - apply(constants, unit)

        columns = lax.map(column, states)
        x = jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(columns.T), b)
        error = norm(b - (columns * x[:, None]).sum(0))
        return x, error + 8 * unit_roundoff(b.dtype) * norm(x)

    x, error = solve(constants, b)
    return jnp.where(error <= norm(b) / 2, x, otherwise)


class _Refinement(NamedTuple):
    x: Array
    residual: Array
    size: Array
    effort: Effort
    going: Array
    work: Array


def solve(
    operator: Operator,
    b: Array,
    guess: Array | None = None,
    relative: Any = 0,
    damping: Any = 1,
    active: Any = True,
    measure: Callable[[Array], Array] = norm,
    level: int = 0,
    max_work: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Solve to a residual of `relative * |b|`, or as far as rounding allows, by `measure`.

    The first budget is doubled `level` times, which spares Krylov steps the loss of a restart.
    No further attempt starts after `max_work` operator applications.
    Returns the solution, whether it got there, and the operator applications spent.
    """
    roundoff, scale = unit_roundoff(b.dtype), measure(b)

    def floor(x: Array) -> Array:
        return 2 * roundoff * (measure(x) + scale)

    def going(r: _Refinement) -> Array:
        affordable = max_work is None or r.work < max_work
        return r.going & affordable & (r.size > jnp.maximum(relative * scale, floor(r.x)))

    def refine(r: _Refinement) -> _Refinement:
        target = jnp.maximum(relative * scale, floor(r.x)) / r.size * norm(r.residual) / 2
        change, effort, work = improve(operator, r.residual, target, r.effort, True, damping)
        if b.size <= DIRECT_LIMIT:
            change = when(effort.stuck, lambda x: direct(operator, r.residual, x), change)
        x = r.x + change
        residual = b + operator(x) - x
        size = measure(residual)
        # A one-way flow needs as many steps as it has states before its residual falls at all.
        may_try_harder = (PLAIN_STEPS << r.effort.level) < min(4 * b.size + 500, 2**17)
        slow = may_try_harder & (size > 64 * floor(x))
        effort = effort._replace(
            level=jnp.where(size <= r.size / 2, effort.level, r.effort.level + 1)
        )
        return _Refinement(x, residual, size, effort, (size <= r.size / 2) | slow, r.work + work)

    x = jnp.zeros_like(b) if guess is None else guess
    residual = b if guess is None else b + operator(x) - x
    effort = Effort.fresh()._replace(level=jnp.int32(level))
    start = _Refinement(x, residual, measure(residual), effort, jnp.array(active), jnp.int32(0))
    end = lax.while_loop(going, refine, start)
    reached = end.size <= jnp.maximum(relative * scale, 64 * floor(end.x))
    return end.x, reached & (end.size <= 1e-2 * scale), end.work
