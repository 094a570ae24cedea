"""Derivatives by the implicit function theorem.

The loops run on constants. Their answer is then declared to be the root of one backup, with the
policy frozen if the maximum is hard, and JAX differentiates that root to any order.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import moving_leaves, unit_roundoff
from jaxdp.backend.batching import one_by_one_on_cpu, with_constants
from jaxdp.bellman.operator import Bellman
from jaxdp.bellman.reachability import never_left
from jaxdp.methods import linear
from jaxdp.methods.linear import Operator
from jaxdp.methods.loop import Answer

T = TypeVar("T")

#: Inside a `scan`, older JAX forgets a custom rule between two differentiations, which would make
#: Hessians silently wrong. The rules then return results that have a derivative of their own.
_SCANS_DROP_RULES = jax.__version_info__ < (0, 12)


def differentiable(
    bellman: Bellman, answer: Answer, criterion: str
) -> tuple[Array, Array, Array | None]:
    """The answer's values, gain and log-probabilities, with their derivatives.

    `criterion` is "average", or what `criterion_of` says.
    """
    results = answer.values, answer.gain, answer.log_probabilities
    equation = functools.partial(_optimality, criterion)
    # An iterate that is returned unconverged is no root, so it has no derivative either.
    return differentiate_as(equation, answer.status == 0, results, bellman, answer)


def _optimality(criterion: str, bellman: Bellman, answer: Answer) -> tuple[Any, ...]:
    """The results as a function of the model.

    The unknown is `y = V - discount * mean(V)`. Its equation lacks the eigenvalue that makes
    `V`'s singular at discount 1, and `mean(y)` is the reward a step.
    """
    discount, average = bellman.discount, criterion == "average"
    closed = bellman.closed & (average or discount < 1)
    weight = jnp.where(closed, discount, 0)
    if bellman.temperature is None:
        chain = bellman.chain(answer.policy)
        rewards = chain.rewards()

    # At discount 1, states that loop for ever at zero reward have no equation; they stay at 0.
    looping: Any = False
    if criterion in ("total", "either"):
        followed = lax.stop_gradient(bellman.chain(answer.policy, answer.log_probabilities))
        looping = never_left(followed.pairs, bellman.dtype, lax.stop_gradient(discount) == 1)

    def backup(y: Array) -> Array:
        if bellman.temperature is None:
            backed_up = rewards + discount * chain.expect(y)
        else:
            backed_up = bellman.backup(y).values
        return jnp.where(looping, 0, backed_up) - weight * y.mean()

    level = answer.gain if average else lax.stop_gradient(1 - discount) * answer.values.mean()
    y = root(
        backup, jnp.where(closed, answer.centred - answer.centred.mean() + level, answer.values)
    )
    logs = None if bellman.temperature is None else bellman.backup(y).log_probabilities
    if average:
        return y - jnp.where(closed, y[0], 0), weight * y.mean(), logs
    return y + weight * y.mean() / jnp.where(closed, 1 - discount, 1), answer.gain, logs


def root(function: Operator, solution: Array) -> Array:
    """`solution`, which satisfies `x = function(x)`, as a function of what that closes over."""

    apply, constants = with_constants(function, solution)
    return _root(apply, constants, solution)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(apply: Any, constants: list[Array], solution: Array) -> Array:
    return solution


@_root.defjvp
def _root_jvp(apply: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    constants, x = primals[0], _root(apply, *primals)

    def response(x: Array, b: Array) -> Array:
        slope = jax.linearize(functools.partial(apply, constants), x)[1]
        # Older JAX raises if only the solver's own constants vary; this makes the system's vary.
        one = 1 + 0 * _change_only(x[0]) if _SCANS_DROP_RULES else 1
        return lax.custom_linear_solve(lambda t: one * t - slope(t), b, solve_or_nan, solve_or_nan)

    if _SCANS_DROP_RULES:
        x += response(x, _change_only(apply(constants, x) - x))
    change = jax.jvp(lambda constants: apply(constants, x), (constants,), (tangents[0],))[1]
    return x, response(x, change)


def _change_only(array: Array) -> Array:
    """Zeros, with the array's derivatives."""
    finite = jnp.where(jnp.isfinite(array), array, 0)
    return finite - lax.stop_gradient(finite)


def solve_or_nan(system: Operator, b: Array) -> Array:
    """The solution of `system(x) = b` for a system near the identity; NaN if it is not found."""
    apply, constants = with_constants(system, b)

    def run(constants: list[Array], b: Array) -> Array:
        accuracy = max(1e-11, unit_roundoff(b.dtype))
        x, solved, _ = linear.solve(lambda x: x - apply(constants, x), b, None, accuracy, 0.9)
        return jnp.where(solved, x, jnp.nan)

    return one_by_one_on_cpu(run, constants, b)


def differentiate_as(
    function: Callable[..., T], ok: Array, results: T, inputs: Any, known: Any = ()
) -> T:
    """`results`, with the derivatives of `function(inputs, known)` with respect to `inputs`.

    `function` is traced only under differentiation, and must close over no tracer. Unless `ok`,
    forward derivatives are NaN; reverse ones are NaN if the results are used, and 0 if they are
    masked out, so that a failure does not spoil the gradient of a whole batch.
    """
    return _differentiate_as(
        function, ok, lax.stop_gradient(results), inputs, lax.stop_gradient(known)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiate_as(function: Any, ok: Array, results: Any, inputs: Any, known: Any) -> Any:
    return results


def _differentiate_as_jvp(function: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    ok, results, inputs, known = primals
    moving, changes, rebuild = moving_leaves(inputs, tangents[2])
    known = jax.tree.map(lambda x: jnp.where(ok, x, jnp.zeros_like(x)), known)

    def varied(moving: list[Array]) -> Any:
        return function(rebuild([jnp.where(ok, x, lax.stop_gradient(x)) for x in moving]), known)

    values, derivatives = jax.jvp(varied, (moving,), (changes,))
    dtype = jax.tree.leaves(results)[0].dtype
    spoiled = lax.custom_linear_solve(
        lambda x: x,
        sum((change.sum().astype(dtype) for change in changes), np.zeros((), dtype)),
        solve=lambda _, b: jnp.where(ok, 0, jnp.full_like(b, jnp.nan)),
        transpose_solve=lambda _, b: jnp.where(ok | (b == 0), 0, jnp.full_like(b, jnp.nan)),
    )
    # Uneven weights, so that cotangents which sum to 0 still count as a use.
    derivatives = jax.tree.map(lambda d: jnp.where(ok, d, spoiled * _uneven(d)), derivatives)
    again = _differentiate_as(function, *primals)
    if _SCANS_DROP_RULES:
        again = jax.tree.map(
            lambda x, y, z: jnp.where(ok, x + _change_only(y), z), results, values, again
        )
    return again, derivatives


_differentiate_as.defjvp(_differentiate_as_jvp, symbolic_zeros=True)


def _uneven(like: Array) -> Array:
    return jnp.sqrt(2 + jnp.arange(like.size, dtype=like.dtype)).reshape(like.shape)
