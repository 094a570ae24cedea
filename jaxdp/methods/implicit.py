"""Derivatives, to any order, of what a loop found on constants: the implicit function theorem."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend import Tuning, budgets
from jaxdp.backend.arrays import moving_leaves, unit_roundoff
from jaxdp.backend.batching import one_by_one, with_constants
from jaxdp.backend.shapes import AnyArray, Flag, Floats, LinearMap, Values
from jaxdp.graph.chains import Inverse
from jaxdp.methods import linear

#: A function of the arrays that it closed over, and of its argument.
type _Opened = Callable[[list[AnyArray], Values], Values]
type _Arguments = tuple[list[AnyArray], Values, Inverse | None]


def root(
    tuning: Tuning,
    function: Callable[[Values], Values],
    solution: Values,
    inverse: Inverse | None = None,
) -> Values:
    """`solution`, which satisfies `x = function(x)`, as a function of what that closes over.

    `inverse` is for the linear part of that equation.
    """
    return _root(tuning, *with_constants(function, solution), solution, lax.stop_gradient(inverse))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _root(
    tuning: Tuning,
    apply: _Opened,
    constants: list[AnyArray],
    solution: Values,
    inverse: Inverse | None,
) -> Values:
    return solution


@_root.defjvp
def _root_jvp(
    tuning: Tuning, apply: _Opened, primals: _Arguments, tangents: _Arguments
) -> tuple[Values, Values]:
    constants, x = primals[0], _root(tuning, apply, *primals)
    slope = jax.linearize(functools.partial(apply, constants), x)[1]
    change = jax.jvp(lambda constants: apply(constants, x), (constants,), (tangents[0],))[1]
    return x, solve_system(tuning, lambda t: t - slope(t), change, primals[2])


def solve_system(
    tuning: Tuning, system: LinearMap, b: Values, inverse: Inverse | None = None
) -> Values:
    """The solution of `system(x) = b` for a system near the identity; NaN if it is not found."""
    accuracy = max(budgets.DERIVATIVE_RESIDUAL, unit_roundoff(b.dtype))

    def solve_or_nan(backwards: bool, system: LinearMap, b: Values) -> Values:
        apply, constants = with_constants(system, b)

        def run(constants: list[AnyArray], b: Values, inverse: Inverse | None) -> Values:
            x, solved, _ = linear.solve(
                lambda x: x - apply(constants, x),
                b,
                relative=accuracy,
                damping=budgets.CHAIN_DAMPING,
                inverse=inverse.flipped() if inverse and backwards else inverse,
            )
            return jnp.where(solved, x, jnp.nan)

        return one_by_one(tuning, run, constants, b, inverse)

    forwards, backwards = (functools.partial(solve_or_nan, way) for way in (False, True))
    return lax.custom_linear_solve(system, b, forwards, backwards)


def differentiate_as[T](
    function: Callable[..., T], ok: Flag, results: T, inputs: PyTree, known: PyTree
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
def _differentiate_as[T](
    function: Callable[..., T], ok: Flag, results: T, inputs: PyTree, known: PyTree
) -> T:
    return results


def _differentiate_as_jvp[T](
    function: Callable[..., T], primals: PyTree, tangents: PyTree
) -> tuple[T, T]:
    ok, results, inputs, known = primals
    moving, changes, rebuild = moving_leaves(inputs, tangents[2])
    known = jax.tree.map(lambda x: jnp.where(ok, x, jnp.zeros_like(x)), known)

    def varied(moving: list[Floats]) -> T:
        return function(rebuild([jnp.where(ok, x, lax.stop_gradient(x)) for x in moving]), known)

    derivatives = jax.jvp(varied, (moving,), (changes,))[1]
    dtype = jax.tree.leaves(results)[0].dtype
    nan_if_used = lax.custom_linear_solve(
        lambda x: x,
        sum((change.sum().astype(dtype) for change in changes), np.zeros((), dtype)),
        solve=lambda _, b: jnp.where(ok, 0, jnp.full_like(b, jnp.nan)),
        transpose_solve=lambda _, b: jnp.where(ok | (b == 0), 0, jnp.full_like(b, jnp.nan)),
    )
    # Uneven weights, so that cotangents which sum to 0 still count as a use.
    derivatives = jax.tree.map(lambda d: jnp.where(ok, d, nan_if_used * _uneven(d)), derivatives)
    return _differentiate_as(function, *primals), derivatives


_differentiate_as.defjvp(_differentiate_as_jvp, symbolic_zeros=True)


def _uneven(like: Floats) -> Floats:
    return jnp.sqrt(2 + jnp.arange(like.size, dtype=like.dtype)).reshape(like.shape)
