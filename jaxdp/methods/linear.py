"""Matrix-free solution of `x = b + M x`, the equation of policy evaluation.

BiCGStab does most of the work. It can break down, on cycles and on one-way flows, so its best
iterate is kept. If that stalls, plain iteration takes over or, for a small system, LU. A narrow
chain is solved by elimination instead (`graph/chains.py`).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import inner, norm, unit_roundoff
from jaxdp.backend.batching import select, when, with_constants
from jaxdp.backend.shapes import (
    AnyArray,
    Condition,
    Flag,
    Integer,
    LinearMap,
    Number,
    Scalar,
    Values,
)
from jaxdp.graph.chains import Inverse


class Effort(NamedTuple):
    """What earlier attempts on similar systems have taught."""

    #: Budgets are doubled this many times.
    doublings: Integer
    #: Krylov attempts that failed in a row.
    failures: Integer
    #: Attempts to go before the next one that tries Krylov steps.
    pause: Integer
    #: Whether the last attempt fell short at about the cost of `direct`.
    stuck: Flag

    @staticmethod
    def fresh() -> Effort:
        return Effort(jnp.int32(0), jnp.int32(0), jnp.int32(0), jnp.array(False))


def improve(
    operator: LinearMap,
    b: Values,
    target: Scalar,
    effort: Effort,
    final: Condition,
    damping: float = 1,
) -> tuple[Values, Effort, Integer]:
    """Work towards a residual of at most `target`, on a budget. The result is always finite.

    `final` says that the same system will come back if this falls short, so the budget should
    grow. Returns the estimate, the effort for next time and the operator applications spent.
    """
    scale = norm(b)
    scale = jnp.where(scale > 0, scale, 1)
    b, target = b / scale, target / scale
    trying = (effort.pause == 0) | final
    budget = jnp.where(trying, budgets.KRYLOV_STEPS << effort.doublings, 0)
    x, residual, work = _bicgstab(operator, b, target, budget, final)
    short = residual > target
    failed = short & (residual > 1 / 2)  # Not even halved.

    budget = jnp.where(failed, budgets.PLAIN_STEPS << effort.doublings, 0)
    x, plain_work = iterate(operator, b, jnp.where(failed, b, x), budget, target, damping)
    failures = jnp.where(trying, jnp.where(failed, effort.failures + 1, 0), effort.failures)
    pause = jnp.where(
        trying, (1 << jnp.minimum(2 * failures, budgets.MAX_PAUSE_EXPONENT)) - 1, effort.pause - 1
    )
    doublings = jnp.minimum(effort.doublings + (short & final), budgets.MAX_DOUBLINGS)
    costly = budgets.KRYLOV_STEPS << effort.doublings >= b.size // budgets.STATES_A_KRYLOV_STEP
    stuck = short & can_factorise(b.size) & costly
    return x * scale, Effort(doublings, failures, pause, stuck), work + plain_work


def iterate(
    operator: LinearMap,
    b: Values,
    x: Values,
    steps: int | Integer,
    target: Scalar | None = None,
    damping: float = 1,
) -> tuple[Values, Integer]:
    """`x <- b + M x`, `steps` times or until the residual is `target`; and the steps taken.

    A traced number of steps is rounded down to an even one.
    """

    def step(x: Values) -> Values:
        return x + damping * (b + operator(x) - x) if damping != 1 else b + operator(x)

    # Steps go in pairs: one alone cannot write where it reads, so it would be copied back.
    def pair(carry: tuple[Values, Integer, Flag]) -> tuple[Values, Integer, Flag]:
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
    x: Values
    residual: Values
    direction: Values
    rho: Scalar
    size: Scalar
    best: Values
    best_size: Scalar
    steps: Integer


def _bicgstab(
    operator: LinearMap, b: Values, target: Scalar, budget: Integer, final: Condition
) -> tuple[Values, Scalar, Integer]:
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
        fast = jnp.logical_not(final) & (size < budgets.FAST_FALL * k.size)
        ahead = jnp.where(
            fast, size * jnp.sqrt(jnp.maximum(size / k.size, budgets.FASTEST_FALL)), size
        )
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
    sane = norm(end.best) * unit_roundoff(b.dtype) < budgets.LEAST_ACCURACY
    return jnp.where(sane, end.best, b), jnp.where(sane, end.best_size, size), 2 * end.steps


def can_factorise(size: int) -> bool:
    return size <= budgets.DIRECT_LIMIT


def direct(operator: LinearMap, b: Values, otherwise: Values) -> Values:
    """The solution by LU, or `otherwise` if that does not even halve the residual."""
    apply, constants = with_constants(operator, b)

    # One member of a batch at a time, or a rare fallback would reserve S x S for each.
    @jax.custom_batching.sequential_vmap
    def solve(constants: list[AnyArray], b: Values) -> tuple[Values, Scalar]:
        states = jnp.arange(b.size, dtype=jnp.int32)

        def column(state: Integer) -> Values:
            unit = (states == state).astype(b.dtype)
            return unit - apply(constants, unit)

        columns = lax.map(column, states)
        x = jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(columns.T), b)
        error = norm(b - (columns * x[:, None]).sum(0))
        return x, error + 8 * unit_roundoff(b.dtype) * norm(x)

    x, error = solve(constants, b)
    return jnp.where(error <= norm(b) / 2, x, otherwise)


def attempt(
    operator: LinearMap,
    b: Values,
    guess: Values | None,
    relative: Number,
    measure: Callable[[Values], Scalar],
    doublings: int,
) -> Values:
    """The first run of Krylov steps that `solve` would make, whether or not that gets there."""
    residual = b if guess is None else b + operator(guess) - guess
    size = jnp.maximum(norm(residual), jnp.finfo(b.dtype).tiny)
    target = relative * measure(b) / measure(residual) / 2
    budget = jnp.int32(budgets.KRYLOV_STEPS << doublings)
    change = size * _bicgstab(operator, residual / size, target, budget, True)[0]
    return change if guess is None else guess + change


class _Refinement(NamedTuple):
    x: Values
    residual: Values
    size: Scalar
    effort: Effort
    going: Flag
    work: Integer


def solve(
    operator: LinearMap,
    b: Values,
    guess: Values | None = None,
    *,
    relative: Number = 0,
    damping: float = 1,
    active: Condition = True,
    measure: Callable[[Values], Scalar] = norm,
    doublings: int = 0,
    max_work: Integer | None = None,
    inverse: Inverse | None = None,
) -> tuple[Values, Flag, Integer]:
    """Solve to a residual of `relative * |b|`, or as far as rounding allows, by `measure`.

    The first budget is doubled `doublings` times, which spares Krylov steps the loss of a restart.
    An `inverse` that nearly solves the system goes first, for as long as it helps.
    No further attempt starts after `max_work` operator applications.
    Returns the solution, whether it got there, and the operator applications spent.
    """
    roundoff, scale = unit_roundoff(b.dtype), measure(b)

    def floor(x: Values) -> Scalar:
        return 2 * roundoff * (measure(x) + scale)

    def going(r: _Refinement) -> Flag:
        affordable = max_work is None or r.work < max_work
        return r.going & affordable & (r.size > jnp.maximum(relative * scale, floor(r.x)))

    def refine(r: _Refinement) -> _Refinement:
        target = jnp.maximum(relative * scale, floor(r.x)) / r.size * norm(r.residual) / 2
        change, effort, work = improve(operator, r.residual, target, r.effort, True, damping)
        if can_factorise(b.size):
            change = when(effort.stuck, lambda x: direct(operator, r.residual, x), change)
        x = r.x + change
        residual = b + operator(x) - x
        size = measure(residual)
        plain_steps = budgets.PLAIN_STEPS << r.effort.doublings
        may_try_harder = plain_steps < budgets.most_plain_steps(b.size)
        slow = may_try_harder & (size > budgets.ROUNDING_SLACK * floor(x))
        effort = effort._replace(
            doublings=jnp.where(size <= r.size / 2, effort.doublings, r.effort.doublings + 1)
        )
        return _Refinement(x, residual, size, effort, (size <= r.size / 2) | slow, r.work + work)

    def eliminate(r: _Refinement) -> _Refinement:
        assert inverse is not None
        x = r.x + inverse.solve(r.residual).solution
        residual = b + operator(x) - x
        size = measure(residual)
        new = r._replace(x=x, residual=residual, size=size, work=r.work + 1)
        return select(
            size <= jnp.maximum(r.size / 2, floor(x)), new, r._replace(going=jnp.array(False))
        )

    x = jnp.zeros_like(b) if guess is None else guess
    residual = b if guess is None else b + operator(x) - x
    effort = Effort.fresh()._replace(doublings=jnp.int32(doublings))
    start = _Refinement(x, residual, measure(residual), effort, jnp.array(active), jnp.int32(0))
    if inverse is not None:
        start = lax.while_loop(going, eliminate, start)
        start = start._replace(
            going=active & (start.size > budgets.ROUNDING_SLACK * floor(start.x))
        )
    end = lax.while_loop(going, refine, start)
    reached = end.size <= jnp.maximum(relative * scale, budgets.ROUNDING_SLACK * floor(end.x))
    return end.x, reached & (end.size <= budgets.LEAST_ACCURACY * scale), end.work
