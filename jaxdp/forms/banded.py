"""A large factor whose chances lie near a diagonal, as those of stocks and queues do."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import HIGHEST, take
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense

_ROWS, _COLUMNS = 64, 128
_NEGLIGIBLE = 1e-7


class Banded(Form):
    """Blocks of rows, each cut to a window of columns. Only float32 approximations use it."""

    dense: Dense
    #: `[blocks, rows, columns]`, each transposed, and the windows' columns, `[blocks, columns]`.
    blocks: Array
    transposed: Array
    windows: Array
    #: Whether the windows leave out next to nothing. If not, `dense` must be used.
    fits: Array

    @staticmethod
    def of(factor: Form) -> Form:
        """The factor itself unless it is a matrix that is large enough to gain."""
        if not isinstance(factor, Dense) or factor.probabilities.shape[2] < 3 * _COLUMNS:
            return factor
        matrix = factor.probabilities[:, 0]
        rows = jnp.pad(matrix, [(0, -len(matrix) % _ROWS), (0, 0)]).reshape(
            -1, _ROWS, matrix.shape[1]
        )
        first = (rows.max(1) > _NEGLIGIBLE / 10).argmax(1).clip(max=matrix.shape[1] - _COLUMNS)
        windows = (first[:, None] + jnp.arange(_COLUMNS)[None]).astype(jnp.int32)
        blocks = jnp.take_along_axis(rows, windows[:, None], 2)
        columns = jnp.arange(matrix.shape[1])[None]
        outside = (columns < windows[:, :1]) | (columns > windows[:, -1:])
        dropped = jnp.where(outside[:, None], rows, 0).sum(2).max()
        return Banded(factor, blocks, blocks.mT, windows, dropped <= _NEGLIGIBLE)

    @property
    def shape(self) -> tuple[int, int]:
        return self.dense.shape

    def expect_along(self, grid: Array, axis: int) -> Array:
        if axis == grid.ndim - 1:
            # Slices of the rows as they lie, so that the grid is never transposed.
            parts = jax.vmap(lambda first: lax.dynamic_slice_in_dim(grid, first, _COLUMNS, axis))
            moved = jnp.einsum(
                "b...c,bcr->b...r", parts(self.windows[:, 0]), self.transposed, precision=HIGHEST
            )
            return jnp.moveaxis(moved, 0, -2).reshape(*grid.shape[:-1], -1)[..., : self.shape[0]]
        lines = take(jnp.moveaxis(grid, axis, 0), self.windows)
        moved = jnp.einsum("brc,bc...->br...", self.blocks, lines, precision=HIGHEST)
        return jnp.moveaxis(moved.reshape(-1, *moved.shape[2:])[: self.shape[0]], 0, axis)
