"""The simplex method, for the few rows of a programme that mixes policies."""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Array, Bool, Float, Int

from jaxdp.backend import budgets
from jaxdp.backend.arrays import unit_roundoff
from jaxdp.backend.shapes import Flag, Integer, Vector

#: The columns that are in use, one for each row.
type Basis = Int[Array, " rows"]


def at_basis(
    columns: Float[Array, "rows rows"], gains: Vector, totals: Vector
) -> tuple[Vector, Vector]:
    """The amounts of these columns that make the totals, and each row's price."""
    factors = lu_factor(columns)
    return lu_solve(factors, totals), lu_solve(factors, gains, trans=1)


def maximise(
    matrix: Float[Array, "rows n"],
    gains: Float[Array, " n"],
    usable: Bool[Array, " n"],
    totals: Vector,
    basis: Basis,
) -> Basis:
    """From a feasible basis to the one of most `gains @ x`, for `matrix @ x = totals`."""
    roundoff = unit_roundoff(gains.dtype)

    def pivot(state: tuple[Basis, Flag, Integer]) -> tuple[Basis, Flag, Integer]:
        basis, _, count = state
        amounts, prices = at_basis(matrix[:, basis], gains[basis], totals)
        charged = prices[:, None] * matrix
        noise = 16 * roundoff * (jnp.abs(charged).sum(0) + jnp.abs(gains))
        surplus = jnp.where(usable.at[basis].set(False), gains - charged.sum(0) - noise, 0)
        entering = surplus.argmax().astype(jnp.int32)
        falls = at_basis(matrix[:, basis], gains[basis], matrix[:, entering])[0]
        # Among rows that run out together, the one with the largest pivot leaves.
        blocks = falls > roundoff**0.75 * jnp.abs(falls).max()
        room = jnp.where(blocks, (amounts.clip(0) + roundoff) / falls, jnp.inf)
        gains_more = (surplus[entering] > 0) & blocks.any()
        return (
            jnp.where(gains_more, basis.at[room.argmin()].set(entering), basis),
            gains_more,
            count + 1,
        )

    most = budgets.PIVOTS_A_ROW * len(basis)
    first = basis, jnp.array(True), jnp.int32(0)
    return lax.while_loop(lambda state: state[1] & (state[2] < most), pivot, first)[0]
