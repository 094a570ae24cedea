"""The compiled solve, which every criterion shares: check, find the answer, attach derivatives."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import bounded_jit
from jaxdp.backend.compiler_options import Scale, scale_to_solve
from jaxdp.backend.shapes import Integer, Number, Values
from jaxdp.bellman import Bellman
from jaxdp.bellman.risk import Risk, is_sound
from jaxdp.criteria.base import Answer, Criterion
from jaxdp.methods import Method, Request
from jaxdp.methods.implicit import differentiate_as
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.methods.policy_iteration import ModifiedPolicyIteration, PolicyIteration
from jaxdp.methods.value_iteration import ValueIteration
from jaxdp.model import FIRST_INVALID, MDP, Status, Table, flag
from jaxdp.solver import arguments
from jaxdp.solver.plans import Run
from jaxdp.solver.sharing import size_to_share, solve_padded
from jaxdp.solver.solution import Solution, publish

_SIZELESS_METHODS = InexactPolicyIteration, ModifiedPolicyIteration, PolicyIteration, ValueIteration


def runner(
    method: Method | None,
    request: Request,
    temperature: Number | None,
    risk: Risk | None,
    strict: bool,
) -> Run:
    """Its solutions are still to be `finished`."""
    chosen = arguments.as_method(method)

    # A user's method or risk may hold arrays of the model's own size, as some criteria do.
    is_plain = type(chosen) in _SIZELESS_METHODS and risk is None

    def run(criterion: Criterion, mdp: MDP) -> Solution:
        def solve(mdp: MDP, request: Request) -> Solution:
            found = _solve(mdp, criterion, chosen, request, temperature, risk, strict)
            return found._with(risk=risk)

        if is_plain and not jax.tree.leaves(criterion) and (size := size_to_share(mdp)):
            return solve_padded(solve, mdp, request, size)
        return solve(mdp, request)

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
        status = status_under_risk(lax.stop_gradient(bellman), answer.centred, answer.status)
        answer = answer._replace(status=status)
    # An iterate that is returned unconverged is no root, so it has no derivative either.
    results = differentiate_as(
        lambda inputs, answer: inputs[0].results(inputs[1], answer),
        answer.status == 0,
        answer.results,
        (criterion, bellman),
        answer,
    )
    return answer._replace(results=results)


def status_under_risk(bellman: Bellman, values: Values, status: Integer) -> Integer:
    """The status, or `INVALID_RISK` if no bound holds for the risk around these values."""
    assert isinstance(bellman.pairs, Table)
    # A solve that overflowed leaves no values to probe at; the rewards stand in.
    values = jnp.where(jnp.isfinite(values).all(), values, bellman.pairs.rewards.max(0))
    unsound = (status < FIRST_INVALID.value) & ~is_sound(bellman.risk, bellman.pairs.form, values)
    return flag(unsound, Status.INVALID_RISK, status)
