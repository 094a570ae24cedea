"""Solving at a discount below 1."""

import jax.numpy as jnp
from jax import Array

from jaxdp.bellman.operator import Bellman
from jaxdp.criteria.bounds import Discounted
from jaxdp.methods.loop import Answer, Method, Request, fixed_point
from jaxdp.model.status import Status, flag


def solve_discounted(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    criterion = Discounted(bellman)
    fault = jnp.maximum(fault, flag(bellman.discount == 1, Status.INVALID_DISCOUNT))
    end = fixed_point(criterion, method, request, fault)
    centred = end.backup.values
    values = centred + criterion.shift(end.residual)
    if bellman.pairs.terminal is not None:
        values = jnp.where(bellman.pairs.terminal, centred, values)
    return Answer.of(end, values, jnp.zeros_like(end.bound))
