"""Checks on the arguments that the solvers share.

A concrete argument that is bad raises `ValueError`; a traced one becomes a status.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdp.backend.convert import as_array, brief, is_traced, whole
from jaxdp.backend.limits import MAX_INDEX
from jaxdp.backend.spelling import spelled
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.methods.loop import Method, Request
from jaxdp.model.mdp import MDP
from jaxdp.model.precision import check_usable
from jaxdp.model.status import Status, flag

_DEFAULT_METHOD = InexactPolicyIteration()


def check_model(mdp: MDP, *, needs_discount: bool = True) -> None:
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected a jaxdp.MDP, not {type(mdp).__name__}")
    mdp.check_single()
    check_usable(mdp.dtype)
    if needs_discount and mdp.discount is None:
        raise ValueError(spelled("this model has no discount; give it one, or {average}"))


def as_method(method: Any) -> Method:
    if method is None:
        return _DEFAULT_METHOD
    if not isinstance(method, Method):
        raise TypeError(
            "method must be ValueIteration(), PolicyIteration(), ModifiedPolicyIteration() "
            f"or InexactPolicyIteration(), not {brief(method)}"
        )
    return method


def as_amount(value: Any, name: str) -> Any:
    """None, or a scalar that is finite and not negative."""
    if value is None:
        return None
    amount = as_array(value, name)
    if amount.ndim or not (is_traced(amount) or 0 <= amount < np.inf):
        raise ValueError(f"{name} must be a finite number that is not negative, not {brief(value)}")
    return amount if is_traced(amount) else float(amount)


def as_temperature(value: Any) -> Any:
    temperature = as_amount(value, "temperature")
    return temperature if is_traced(temperature) or temperature else None


def as_max_steps(value: Any) -> Any:
    return (
        value
        if value is None or is_traced(value)
        else np.int32(min(whole(value, "max_steps", 1), MAX_INDEX))
    )


def as_values(value: Any, name: str, mdp: MDP) -> Array | None:
    """None, or finite values `[S]`."""
    if value is None:
        return None
    values = mdp.space.flatten(value, name, mdp.dtype)
    if not is_traced(values) and not (finite := np.isfinite(values)).all():
        raise ValueError(f"{name} is not finite at {mdp.space.describe(int(finite.argmin()))}")
    return values


def as_request(mdp: MDP, tol: Any, max_steps: Any, values: Any, policy: Any) -> tuple[MDP, Request]:
    """The model as a solver needs it, and the caller's options."""
    model = mdp.for_solving()
    request = Request(
        as_amount(tol, "tol"), as_max_steps(max_steps), as_values(values, "initial_values", mdp)
    )
    if policy is None:
        return model, request
    chain, choice = model.follow(policy)
    model = model._with(facts=model.facts._with(fault=chain.facts.fault))
    return model, request._replace(policy=choice.likeliest)


def fault_of(mdp: MDP, discount: Array, amounts: list[Any], values: Array | None) -> Array:
    """The status of a model and of arguments that may have been traced; 0 if all are valid."""
    fault = mdp.facts.fault
    checks = [(amount >= 0) & (amount < jnp.inf) for amount in amounts if amount is not None]
    for valid in checks + ([] if values is None else [jnp.isfinite(values).all()]):
        fault = jnp.maximum(fault, flag(~valid, Status.INVALID_ARGUMENT))
    return jnp.maximum(fault, flag(~((discount >= 0) & (discount <= 1)), Status.INVALID_DISCOUNT))
