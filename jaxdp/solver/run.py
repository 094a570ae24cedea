"""The compiled solve, which every criterion shares: check, find the answer, attach derivatives."""

import functools

import jax.numpy as jnp
from jax import lax

from jaxdp.backend import bounded_jit
from jaxdp.backend.compiler_options import Scale, scale_to_solve
from jaxdp.backend.shapes import Number
from jaxdp.bellman import Bellman
from jaxdp.bellman.risk import Risk, is_sound
from jaxdp.criteria.base import Answer, Criterion
from jaxdp.methods import Method, Request
from jaxdp.methods.implicit import differentiate_as
from jaxdp.model import FIRST_INVALID, MDP, Status, Table, flag
from jaxdp.solver import arguments
from jaxdp.solver.plans import Run
from jaxdp.solver.solution import Solution, publish


def runner(
    method: Method | None,
    request: Request,
    temperature: Number | None,
    risk: Risk | None,
    strict: bool,
) -> Run:
    """Its solutions are still to be `finished`."""
    chosen = arguments.as_method(method)

    def run(criterion: Criterion, mdp: MDP) -> Solution:
        return _solve(mdp, criterion, chosen, request, temperature, risk, strict)._with(risk=risk)

    return run


def scale_of_solve(mdp: MDP, *others: object) -> Scale:
    return scale_to_solve(mdp.pairs.tuning, mdp.pairs.entries)


@functools.partial(bounded_jit, static=("strict",), scale=scale_of_solve)
def _solve(
    mdp: MDP,
    criterion: Criterion,
    method: Method,
    request: Request,
    temperature: Number | None,
    risk: Risk | None,
    strict: bool,
) -> Solution:
    fault = arguments.fault_of(mdp, request.tol, request.rtol, temperature, values=request.values)
    bellman = Bellman.of(mdp, temperature, risk).with_fault(fault)
    return publish(mdp, differentiable_answer(bellman, criterion, method, request), strict)


def differentiable_answer(
    bellman: Bellman, criterion: Criterion, method: Method, request: Request
) -> Answer:
    answer = criterion.answer(bellman, method, request)
    if not bellman.is_risk_neutral:
        answer = _unless_risk_is_unsound(lax.stop_gradient(bellman), answer)
    # An iterate that is returned unconverged is no root, so it has no derivative either.
    results = differentiate_as(
        lambda inputs, answer: inputs[0].results(inputs[1], answer),
        answer.status == 0,
        answer.results,
        (criterion, bellman),
        answer,
    )
    return answer._replace(results=results)


def _unless_risk_is_unsound(bellman: Bellman, answer: Answer) -> Answer:
    assert isinstance(bellman.pairs, Table)
    # A solve that overflowed leaves no values to probe at; the rewards stand in.
    finite = jnp.isfinite(answer.centred).all()
    values = jnp.where(finite, answer.centred, bellman.pairs.rewards.max(0))
    unsound = (answer.status < FIRST_INVALID.value) & ~is_sound(
        bellman.risk, bellman.pairs.form, values
    )
    return answer._replace(status=flag(unsound, Status.INVALID_RISK, answer.status))
