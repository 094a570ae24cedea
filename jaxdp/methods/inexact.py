"""The default method: policy iteration that evaluates only as well as is useful."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import Flag, Integer, LinearMap, Scalar, Values
from jaxdp.methods import linear
from jaxdp.methods.base import Method, Rescue
from jaxdp.methods.iterate import Iterate
from jaxdp.methods.linear import Effort
from jaxdp.methods.operators import Operators
from jaxdp.methods.policy_iteration import ModifiedPolicyIteration
from jaxdp.model import Table

#: A correction to the values, the effort for next time, and the work.
type Attempt = tuple[Values, Effort, Integer]


class InexactPolicyIteration(Method):
    """The default. It evaluates by Krylov steps, and only roughly while many actions still change.

    The accuracy asked of the evaluation tends to 0, and its budget grows whenever the residual
    stops halving, so it converges even where every Krylov step fails.
    """

    def init(self, bellman: Operators, first: Iterate) -> Effort:
        return Effort.fresh()

    def step(self, bellman: Operators, last: Iterate, memory: Effort) -> tuple[Iterate, Effort]:
        correction, effort, work = _evaluate_roughly(bellman, last, memory)
        return bellman.improve(bellman.corrected(last, correction, work)), effort

    def rescue(self, bellman: Operators) -> Rescue | None:
        def factorise(last: Iterate, effort: Effort) -> tuple[Values, Effort]:
            operator, b = bellman.correction_equation(last)
            correction = linear.direct(operator, b, otherwise=bellman.damping * b)
            return last.previous + correction, effort._replace(stuck=jnp.array(False))

        small = linear.can_factorise(bellman.equation.num_states)
        return Rescue(lambda effort: effort.stuck, factorise) if small else None

    def before_any_policy_ends(self) -> Method:
        return ModifiedPolicyIteration()


class _Aim(NamedTuple):
    """The arguments of `linear.improve` that say how hard to try."""

    target: Scalar
    effort: Effort
    final: Flag

    @staticmethod
    def after(bellman: Operators, last: Iterate, effort: Effort) -> _Aim:
        residual, progress, waited = last.residual, last.progress, last.progress.steps_since_halving
        share = jnp.minimum(
            budgets.ROUGHEST_EVALUATION, budgets.ACCURACY_PER_CHANGE * residual.changed
        )
        share /= 1 + waited.astype(share.dtype)
        span = jnp.minimum(residual.span, 2 * progress.span_at_last_halving)
        enough = budgets.TARGET_MARGIN * jnp.minimum(progress.target_span, span / 2)
        # A better action affects at least one more state at each backup, so after as many backups
        # as there are states, it is the evaluation that holds things up.
        final = (residual.changed == 0) | (waited > last.previous.size)
        # While better actions spread but the residual stands still, accuracy is wasted.
        waiting = ~final & (waited > budgets.KRYLOV_PATIENCE) & bellman.contracts
        effort = effort._replace(pause=jnp.maximum(effort.pause, waiting))
        return _Aim(jnp.maximum(share * span, enough) / 2, effort, final)


def _evaluate_roughly(bellman: Operators, last: Iterate, effort: Effort) -> Attempt:
    """Choose among the ways to do it that the tuning offers."""
    aim, equation = _Aim.after(bellman, last, effort), bellman.equation
    table, tuning = equation.pairs, equation.tuning
    if tuning.narrow and equation.is_risk_neutral:
        return _by_elimination_if_it_works(bellman, last, aim)
    if not (bellman.contracts and equation.is_risk_neutral and isinstance(table, Table)):
        return _in_full_precision(bellman, last, aim)

    def evaluate() -> Attempt:
        if equation.dtype == jnp.float64 and equation.num_states >= tuning.float32_from:
            return _in_float32_while_it_works(bellman, last, aim)
        return _in_full_precision(bellman, last, aim)

    must_copy_rows = table.is_large and table.shape[1] > 1 and not equation.finds_runner_up
    if not (tuning.backups_first and must_copy_rows):
        return evaluate()
    skipped = last.values - last.previous, effort, jnp.int32(0)
    return lax.cond(_backups_converge_fast(last), lambda: skipped, evaluate)


def _backups_converge_fast(last: Iterate) -> Flag:
    """Whether there have been only backups so far, each cutting the residual about tenfold."""
    steps, span = last.progress.steps, last.residual.span
    expected = last.residual.values_span * budgets.FAST_BACKUP ** (steps - 1).astype(span.dtype)
    return (last.progress.work == steps) & (span <= budgets.FAST_BACKUP_SLACK * expected)


def _in_full_precision(bellman: Operators, last: Iterate, aim: _Aim) -> Attempt:
    operator, b = bellman.correction_equation(last)
    return linear.improve(operator, b, aim.target, aim.effort, aim.final, bellman.damping)


def _by_elimination_if_it_works(bellman: Operators, last: Iterate, aim: _Aim) -> Attempt:
    chain = bellman.chain(last)
    if (inverse := bellman.inverse(chain)) is None:
        return _in_full_precision(bellman, last, aim)
    b = bellman.correction_equation(last, chain)[1]
    correction, complete, _ = inverse.solve(b)
    found = correction, aim.effort, jnp.int32(1)
    return when(~complete, lambda _: _in_full_precision(bellman, last, aim), found)


def _in_float32_while_it_works(bellman: Operators, last: Iterate, aim: _Aim) -> Attempt:
    """The next backup is in float64, and mends what this leaves."""
    equation, pausing = bellman.equation, ~aim.final & (aim.effort.pause > 0)

    def plain_steps(operator: LinearMap, b: Values) -> Attempt:
        correction, work = linear.iterate(operator, b, b, budgets.WAITING_STEPS)
        return correction, aim.effort._replace(pause=aim.effort.pause - 1), work

    def in_float32() -> Attempt:
        chain = bellman.chain(last).float32_approximation()
        apply, residual = bellman.correction_equation(last, chain)
        size = jnp.maximum(norm(residual), jnp.finfo(equation.dtype).tiny)
        b = (residual / size).astype(jnp.float32)
        target = jnp.maximum(aim.target / size, budgets.FLOAT32_RESIDUAL).astype(jnp.float32)

        def operator(x: Values) -> Values:
            return apply(x).astype(jnp.float32)

        correction, effort, work = lax.cond(
            pausing,
            lambda: plain_steps(operator, b),
            lambda: linear.improve(operator, b, target, aim.effort, aim.final),
        )
        return correction * size, effort, work

    progressing = last.progress.steps_since_halving <= budgets.KRYLOV_PATIENCE
    works = (equation.greatest_discount <= budgets.FLOAT32_DISCOUNT) & (progressing | pausing)
    ways = [lambda: _in_full_precision(bellman, last, aim), in_float32]
    way = works.astype(jnp.int32)
    if equation.facts.episodic is not None:
        # Far from terminal states, corrections fall below float32 resolution.
        ways.append(lambda: plain_steps(*bellman.correction_equation(last)))
        way = jnp.where(pausing, 2, way)
    return lax.switch(way, ways)
