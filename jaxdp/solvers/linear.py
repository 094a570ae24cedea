"""Matrix-free solution of `x = b + M x`, the equation of policy evaluation.

BiCGStab does most of the work. It can break down, on cycles and on one-way flows, so its best
iterate is kept and plain iteration or, for a small system, an LU factorisation stands behind it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.models.arrays import norm, reduce_together, unit_roundoff
from jaxdp.solvers.batching import when, with_constants

#: A linear function `[S] -> [S]`.
Operator = Callable[[Array], Array]

KRYLOV_STEPS = 24
PLAIN_STEPS = 16
MAX_LEVEL = 13
#: The largest system that is ever factorised.
DIRECT_LIMIT = 2048


class Effort(NamedTuple):
    """What earlier attempts on similar systems have taught. All are int32 scalars."""

    #: Budgets are doubled this many times.
    level: Array
    #: Krylov attempts that failed in a row.
    failures: Array
    #: Attempts to go before the next one that tries Krylov steps.
    pause: Array

    @staticmethod
    def fresh() -> "Effort":
        return Effort(jnp.int32(0), jnp.int32(0), jnp.int32(0))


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
        operator, b, target, jnp.where(trying, KRYLOV_STEPS << effort.level, 0)
    )
    short = residual > target
    failed = short & (residual > 0.5)

    if b.size <= DIRECT_LIMIT:
        # Factorising costs about as much as S applications.
        direct = short & (KRYLOV_STEPS << effort.level >= b.size // 4)
        x, residual = when(direct, lambda best: _direct(operator, b, *best), (x, residual))
        failed &= residual > 0.5
        work += jnp.where(direct, b.size, 0)

    budget = jnp.where(failed, PLAIN_STEPS << effort.level, 0)
    x, plain_work = iterate(operator, b, jnp.where(failed, b, x), budget, target, damping)
    failures = jnp.where(trying, jnp.where(failed, effort.failures + 1, 0), effort.failures)
    pause = jnp.where(trying, (1 << jnp.minimum(2 * failures, 8)) - 1, effort.pause - 1)
    level = jnp.minimum(effort.level + (short & final), MAX_LEVEL)
    return x * scale, Effort(level, failures, pause), work + plain_work


def iterate(
    operator: Operator, b: Array, x: Array, steps: Any, target: Any = None, damping: Any = 1
) -> tuple[Array, Array]:
    """`x <- b + M x`, `steps` times or until the residual is `target`; and the steps taken."""

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, count, going = carry
        change = b + operator(x) - x
        if target is not None:
            going = norm(change) > target
        return x + damping * change, count + 1, going

    start = (x, jnp.int32(0), jnp.array(True))
    return lax.while_loop(lambda carry: carry[2] & (carry[1] < steps), step, start)[:2]


class _Krylov(NamedTuple):
    x: Array
    residual: Array
    direction: Array
    rho: Array
    size: Array
    best: Array
    best_size: Array
    steps: Array


def _bicgstab(operator: Operator, b: Array, target: Array, budget: Array) -> tuple[Array, ...]:
    """The best iterate, taken one plain step further; its residual; and the work. `|b| <= 1`."""
    # Past this growth the recurrence has lost the digits that convergence would need.
    blown_up = unit_roundoff(b.dtype) ** -0.5

    def step(k: _Krylov) -> _Krylov:
        image = k.direction - operator(k.direction)
        alpha = k.rho / reduce_together(total=[b * image])[0]
        half = k.residual - alpha * image
        half_image = half - operator(half)
        along, length = reduce_together(total=[half_image * half, half_image * half_image])
        omega = jnp.where(length > 0, along / length, 1)
        x = k.x + alpha * k.direction + omega * half
        residual = half - omega * half_image
        size, rho = reduce_together(most=[jnp.abs(residual)], total=[b * residual])
        direction = residual + (rho / k.rho) * (alpha / omega) * (k.direction - omega * image)
        better = size < k.best_size
        best = jnp.where(better, x + residual, k.best)
        best_size = jnp.where(better, size, k.best_size)
        return _Krylov(x, residual, direction, rho, size, best, best_size, k.steps + 1)

    size, rho = reduce_together(most=[jnp.abs(b)], total=[b * b])
    start = _Krylov(jnp.zeros_like(b), b, b, rho, size, b, size, jnp.int32(0))
    end = lax.while_loop(
        lambda k: (k.size > target) & (k.size < blown_up) & (k.steps < budget), step, start
    )
    # A singular system can shrink the recurrence's residual while x runs away.
    sane = norm(end.best) * unit_roundoff(b.dtype) < 1e-2
    return jnp.where(sane, end.best, b), jnp.where(sane, end.best_size, size), 2 * end.steps


def _direct(operator: Operator, b: Array, x: Array, residual: Array) -> tuple[Array, Array]:
    """The solution by LU and its residual, or `x` and its own if that is smaller."""
    apply, constants = with_constants(operator, b)

    # One member of a batch at a time, or a rare fallback would reserve S x S for each.
    @jax.custom_batching.sequential_vmap
    def solve(constants: list[Array], b: Array) -> tuple[Array, Array]:
        def system(x: Array) -> Array:
            return x - apply(constants, x)

        columns = lax.map(lambda i: system(jnp.zeros_like(b).at[i].set(1)), jnp.arange(b.size))
        factors = jax.scipy.linalg.lu_factor(columns.T)
        x = jax.scipy.linalg.lu_solve(factors, b)
        error = norm(b - (columns * x[:, None]).sum(0))
        return x, error + 8 * unit_roundoff(b.dtype) * norm(x)

    exact, error = solve(constants, b)
    better = error < residual
    return jnp.where(better, exact, x), jnp.where(better, error, residual)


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
) -> tuple[Array, Array, Array]:
    """Solve to a residual of `relative * |b|`, or as far as rounding allows.

    Returns the solution, whether it got there, and the operator applications spent.
    """
    roundoff, scale = unit_roundoff(b.dtype), norm(b)

    def floor(x: Array) -> Array:
        return 2 * roundoff * (norm(x) + scale)

    def going(r: _Refinement) -> Array:
        return r.going & (r.size > jnp.maximum(relative * scale, floor(r.x)))

    def refine(r: _Refinement) -> _Refinement:
        target = jnp.maximum(relative * scale, floor(r.x)) / 2
        change, effort, work = improve(operator, r.residual, target, r.effort, True, damping)
        x = r.x + change
        residual = b + operator(x) - x
        size = norm(residual)
        # A one-way flow needs as many steps as it has states before its residual falls at all.
        may_try_harder = (PLAIN_STEPS << r.effort.level) < min(4 * b.size + 500, 2**17)
        slow = may_try_harder & (size > 64 * floor(x))
        effort = effort._replace(
            level=jnp.where(size <= r.size / 2, effort.level, r.effort.level + 1)
        )
        return _Refinement(x, residual, size, effort, (size <= r.size / 2) | slow, r.work + work)

    x = jnp.zeros_like(b) if guess is None else guess
    residual = b if guess is None else b + operator(x) - x
    start = _Refinement(
        x, residual, norm(residual), Effort.fresh(), jnp.array(active), jnp.int32(0)
    )
    end = lax.while_loop(going, refine, start)
    reached = end.size <= jnp.maximum(relative * scale, 64 * floor(end.x))
    return end.x, reached & (end.size <= 1e-2 * scale), end.work
