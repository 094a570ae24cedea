"""Checks on the arguments that the solvers share.

A concrete argument that is bad raises `ValueError`; a traced one becomes a status.
"""

import jax.numpy as jnp
import numpy as np

from jaxdp.backend import spelled
from jaxdp.backend.convert import as_array, brief, is_traced, whole
from jaxdp.backend.limits import MAX_INDEX
from jaxdp.backend.shapes import Integer, Number, Numbers, Values
from jaxdp.bellman.risk import Expectation, Risk
from jaxdp.methods import Method, Request
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.model import MDP, Status, flag
from jaxdp.model.policy import Choice
from jaxdp.model.precision import check_usable
from jaxdp.solver.solution import PolicyLike

_DEFAULT_METHOD = InexactPolicyIteration()


def check_model(mdp: MDP, *, needs_discount: bool = True) -> None:
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected a jaxdp.MDP, not {type(mdp).__name__}")
    mdp.check_single()
    check_usable(mdp.dtype)
    if mdp.facts.is_faded and not needs_discount:
        raise ValueError(
            "this chain has its discounts mixed into its transitions; for anything but its values, "
            "pass the model and the policy, or take mdp.replace(discount=None).under(policy)"
        )
    if needs_discount and mdp.discount is None:
        raise ValueError(spelled("this model has no discount; give it one, or {average}"))


def as_method(method: object) -> Method:
    if method is None:
        return _DEFAULT_METHOD
    if not isinstance(method, Method):
        raise TypeError(
            "method must be ValueIteration(), PolicyIteration(), ModifiedPolicyIteration(), "
            f"InexactPolicyIteration() or an instance of your own Method, not {brief(method)}"
        )
    return method


def as_risk(risk: object) -> Risk | None:
    """None for the expectation."""
    if not isinstance(risk, Risk | None):
        raise TypeError(f"risk must be an instance of jaxdp.risk.Risk, not {brief(risk)}")
    return None if type(risk) is Expectation else risk


def risk_under(risk: Risk | None, choice: Choice) -> Risk | None:
    """The risk for the chain of this policy."""
    if risk is not None and choice.actions.ndim == 2:
        raise ValueError("a risk cannot evaluate a stochastic policy; pass action indices")
    return risk and risk._under(choice.actions)


def as_amount(value: Number | None, name: str) -> Number | None:
    """None, or a scalar that is finite and not negative."""
    if value is None:
        return None
    amount = as_array(value, name)
    if amount.ndim or not (is_traced(amount) or 0 <= amount < np.inf):
        raise ValueError(f"{name} must be a finite number that is not negative, not {brief(value)}")
    return jnp.asarray(amount) if is_traced(amount) else float(amount)


def as_temperature(value: Number | None) -> Number | None:
    temperature = as_amount(value, "temperature")
    return temperature if is_traced(temperature) or temperature else None


def as_max_steps(value: int | Integer | None) -> int | Integer | None:
    if value is None or is_traced(value):
        return value
    return min(whole(value, "max_steps", 1), MAX_INDEX)


def as_values(value: Numbers, name: str, mdp: MDP, dead_ends: bool = False) -> Values:
    """With `dead_ends`, -inf is taken for 0, as a solution's own values may hold it."""
    values = mdp.space.flatten(value, name, mdp.dtype)
    if dead_ends:
        values = (jnp if is_traced(values) else np).where(values == -np.inf, 0, values)
    if not is_traced(values) and not (finite := np.isfinite(values)).all():
        raise ValueError(f"{name} is not finite at {mdp.space.describe(int(finite.argmin()))}")
    return values


def as_request(
    mdp: MDP,
    tol: Number | None = None,
    max_steps: int | Integer | None = None,
    values: Numbers | None = None,
    policy: PolicyLike | None = None,
    rtol: Number | None = None,
) -> tuple[MDP, Request]:
    """The model as a solver needs it, and the caller's options."""
    model = mdp.for_solving()._with(durations=None)._with_one_discount()
    request = Request(as_amount(tol, "tol"), as_max_steps(max_steps))
    if rtol is not None:
        request = request._replace(rtol=as_amount(rtol, "rtol"))
    if values is not None:
        request = request._replace(values=as_values(values, "initial_values", mdp, dead_ends=True))
    if policy is not None:
        chain, choice = model.follow(policy)
        model = model._with(facts=model.facts._with(fault=chain.facts.fault))
        request = request._replace(policy=choice.likeliest)
    return model, request


def fault_of(mdp: MDP, *amounts: Number | None, values: Values | None = None) -> Integer:
    """The status of a model and of arguments that may have been traced; 0 if all are valid."""
    fault = mdp.facts.fault
    checks = [(amount >= 0) & (amount < jnp.inf) for amount in amounts if amount is not None]
    for valid in checks + ([] if values is None else [jnp.isfinite(values).all()]):
        fault = jnp.maximum(fault, flag(jnp.logical_not(valid), Status.INVALID_ARGUMENT))
    if mdp.discount is None or mdp.facts.is_faded or mdp._discount_varies:
        return fault
    in_range = (mdp.discount >= 0) & (mdp.discount <= 1)
    return jnp.maximum(fault, flag(~in_range, Status.INVALID_DISCOUNT))
