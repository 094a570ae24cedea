"""Derivatives of a fixed point, by the implicit function theorem, to any order."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxdp.backend import Tuning, budgets
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.batching import one_by_one, with_constants
from jaxdp.backend.shapes import AnyArray, Floats, LinearMap, Values
from jaxdp.methods import linear

#: Inside a `scan`, older JAX forgets a custom rule between two differentiations, which would make
#: Hessians silently wrong. The rules then return results that have a derivative of their own.
SCANS_DROP_RULES = jax.__version_info__ < (0, 12)

#: A function of the arrays that it closed over, and of its argument.
_Opened: TypeAlias = Callable[[list[AnyArray], Values], Values]
_Arguments: TypeAlias = tuple[list[AnyArray], Values]


def root(tuning: Tuning, function: Callable[[Values], Values], solution: Values) -> Values:
    """`solution`, which satisfies `x = function(x)`, as a function of what that closes over."""
    return _root(tuning, *with_constants(function, solution), solution)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _root(tuning: Tuning, apply: _Opened, constants: list[AnyArray], solution: Values) -> Values:
    return solution


@_root.defjvp
def _root_jvp(
    tuning: Tuning, apply: _Opened, primals: _Arguments, tangents: _Arguments
) -> tuple[Values, Values]:
    constants, x = primals[0], _root(tuning, apply, *primals)

    def response(x: Values, b: Values) -> Values:
        slope = jax.linearize(functools.partial(apply, constants), x)[1]
        # Older JAX raises if only the solver's own constants vary; this makes the system's vary.
        one = 1 + 0 * change_only(x[0]) if SCANS_DROP_RULES else 1
        return solve_system(tuning, lambda t: one * t - slope(t), b)

    if SCANS_DROP_RULES:
        x += response(x, change_only(apply(constants, x) - x))
    change = jax.jvp(lambda constants: apply(constants, x), (constants,), (tangents[0],))[1]
    return x, response(x, change)


def change_only(array: Floats) -> Floats:
    """Zeros, with the array's derivatives."""
    finite = jnp.where(jnp.isfinite(array), array, 0)
    return finite - lax.stop_gradient(finite)


def solve_system(tuning: Tuning, system: LinearMap, b: Values) -> Values:
    """The solution of `system(x) = b` for a system near the identity; NaN if it is not found."""
    accuracy = max(budgets.DERIVATIVE_RESIDUAL, unit_roundoff(b.dtype))

    def solve_or_nan(system: LinearMap, b: Values) -> Values:
        apply, constants = with_constants(system, b)

        def run(constants: list[AnyArray], b: Values) -> Values:
            x, solved, _ = linear.solve(
                lambda x: x - apply(constants, x),
                b,
                relative=accuracy,
                damping=budgets.CHAIN_DAMPING,
            )
            return jnp.where(solved, x, jnp.nan)

        return one_by_one(tuning, run, constants, b)

    return lax.custom_linear_solve(system, b, solve_or_nan, solve_or_nan)
