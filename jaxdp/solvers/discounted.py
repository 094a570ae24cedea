"""Solving at a discount below 1."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdp.solvers.bellman import Bellman
from jaxdp.solvers.bounds import Discounted
from jaxdp.solvers.loop import Method, Request, fixed_point


class Answer(NamedTuple):
    """A solve's flat result, before derivatives are attached."""

    values: Array
    #: `[S]`: the values less a constant, without the rounding that adding it brings.
    centred: Array
    policy: Array
    log_probabilities: Array | None
    gain: Array
    bound: Array
    status: Array
    steps: Array
    culprit: Array


def solve_discounted(bellman: Bellman, request: Request, fault: Array, method: Method) -> Answer:
    criterion = Discounted(bellman)
    end = fixed_point(criterion, method, request, fault)
    centred = end.backup.values
    values = centred + criterion.shift(end.residual)
    if bellman.pairs.terminal is not None:
        values = jnp.where(bellman.pairs.terminal, centred, values)
    return Answer(
        values=values,
        centred=centred,
        policy=end.backup.policy,
        log_probabilities=end.backup.log_probabilities,
        gain=jnp.zeros_like(end.bound),
        bound=end.bound,
        status=end.status,
        steps=end.steps,
        culprit=jnp.int32(-1),
    )
