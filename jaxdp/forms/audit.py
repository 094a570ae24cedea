"""Checking that a form from outside the package is what every bound takes it to be."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.shapes import AnyArray, ByState, MaskByState, Values
from jaxdp.backend.storage import PROBE_GROUPS, PROBED_ALONE
from jaxdp.forms.base import Form

#: Probes are scaled by powers of two up to this one and down to its inverse, with both signs.
_LARGEST_POWER = 40

#: The sum of the probes so far, the sum of their expectations, and the least of those.
type _Sums = tuple[Values, ByState, ByState]


def is_foreign(form: Form) -> bool:
    """Whether a user wrote its expectation."""
    return type(form).expect.__module__.partition(".")[0] != "jaxdp"


def holds_foreign(form: Form) -> bool:
    """Whether it is foreign, or wraps a form that is."""

    def is_found(node: object) -> bool:
        return isinstance(node, Form) and is_foreign(node)

    return any(map(is_found, jax.tree.leaves(form, is_leaf=is_found)))


def check_signature(form: Form, dtype: np.dtype) -> None:
    """Raise `ValueError` unless `expect` takes values `[S]` to a table `[S, A]` of their type."""
    name = f"{type(form).__name__}.expect"
    try:
        table = jax.eval_shape(form.expect, jax.ShapeDtypeStruct(form.shape[:1], dtype))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(f"{name} is traced by JAX, so write it with jax.numpy") from error
    if (table.shape, table.dtype) != (tuple(form.shape), dtype):
        raise ValueError(
            f"{name} must return {dtype} of shape {tuple(form.shape)}, like its values and its "
            f"shape, not {table.dtype} of shape {table.shape}"
        )


def audit(form: Form, dtype: np.dtype) -> tuple[MaskByState, MaskByState]:
    """The pairs of a normalised form whose expectation is not linear, or not computed
    in full precision; and those that give some state a negative probability.

    The expectations of probes of many sizes, scaled back, must add up to that of their sum.
    """
    form, states = lax.stop_gradient(form), jnp.arange(form.shape[0], dtype=jnp.int32)
    groups = len(states) if len(states) <= PROBED_ALONE else PROBE_GROUPS
    count = max(groups, PROBE_GROUPS)
    powers = np.linspace(-_LARGEST_POWER, _LARGEST_POWER, count).round()
    scales = (2.0**powers * (-1) ** np.arange(count)).astype(dtype)

    def add(sums: _Sums, numbered: tuple[AnyArray, AnyArray]) -> tuple[_Sums, None]:
        number, scale = numbered
        heights = 1.5 + jnp.sin((states + number).astype(dtype)) / 2
        probe = jnp.where(states % groups == number % groups, heights, 0)
        expected = (form.expect(probe * scale) / scale).astype(dtype)
        return (sums[0] + probe, sums[1] + expected, jnp.minimum(sums[2], expected)), None

    table = jnp.zeros(form.shape, dtype)
    start = jnp.zeros(len(states), dtype), table, table
    probes, total, least = lax.scan(add, start, (np.arange(count, dtype=np.int32), scales))[0]
    rounding = 4 * (form.terms + count) * unit_roundoff(dtype)
    # Unlike a power of two, a third changes every digit, which exposes a cast to fewer.
    linear = jnp.abs(3 * form.expect(probes / 3) - total) <= rounding * probes.max()
    return ~linear, least < -rounding
