"""Attaching derivatives to results that loops found on constants, and keeping failures apart."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PyTree

from jaxdp.backend.arrays import moving_leaves
from jaxdp.backend.shapes import Flag, Floats, T
from jaxdp.methods.implicit import SCANS_DROP_RULES, change_only


def differentiate_as(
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
def _differentiate_as(
    function: Callable[..., T], ok: Flag, results: T, inputs: PyTree, known: PyTree
) -> T:
    return results


def _differentiate_as_jvp(
    function: Callable[..., T], primals: PyTree, tangents: PyTree
) -> tuple[T, T]:
    ok, results, inputs, known = primals
    moving, changes, rebuild = moving_leaves(inputs, tangents[2])
    known = jax.tree.map(lambda x: jnp.where(ok, x, jnp.zeros_like(x)), known)

    def varied(moving: list[Floats]) -> T:
        return function(rebuild([jnp.where(ok, x, lax.stop_gradient(x)) for x in moving]), known)

    values, derivatives = jax.jvp(varied, (moving,), (changes,))
    dtype = jax.tree.leaves(results)[0].dtype
    nan_if_used = lax.custom_linear_solve(
        lambda x: x,
        sum((change.sum().astype(dtype) for change in changes), np.zeros((), dtype)),
        solve=lambda _, b: jnp.where(ok, 0, jnp.full_like(b, jnp.nan)),
        transpose_solve=lambda _, b: jnp.where(ok | (b == 0), 0, jnp.full_like(b, jnp.nan)),
    )
    # Uneven weights, so that cotangents which sum to 0 still count as a use.
    derivatives = jax.tree.map(lambda d: jnp.where(ok, d, nan_if_used * _uneven(d)), derivatives)
    again = _differentiate_as(function, *primals)
    if SCANS_DROP_RULES:
        again = jax.tree.map(
            lambda x, y, z: jnp.where(ok, x + change_only(y), z), results, values, again
        )
    return again, derivatives


_differentiate_as.defjvp(_differentiate_as_jvp, symbolic_zeros=True)


def _uneven(like: Floats) -> Floats:
    return jnp.sqrt(2 + jnp.arange(like.size, dtype=like.dtype)).reshape(like.shape)
