"""A large factor whose chances lie near a diagonal, as those of stocks and queues do."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxdp.backend.arrays import HIGHEST, take
from jaxdp.backend.shapes import Flag
from jaxdp.backend.storage import NEGLIGIBLE
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.rows import Grid


class Banded(Dense):
    """A factor that also holds its blocks of rows, each cut to a window of columns.

    Only float32 approximations use it.
    """

    blocks: Float[Array, "blocks rows columns"]
    transposed: Float[Array, "blocks columns rows"]
    windows: Int[Array, "blocks columns"]
    #: Whether the windows leave out next to nothing. If not, the whole matrix is used.
    fits: Flag

    @staticmethod
    def of(factor: Form) -> Form:
        """The factor itself unless it is a matrix that is large enough to gain."""
        if not isinstance(factor, Dense) or factor.row_width < factor.tuning.banded_from:
            return factor
        matrix, tuning, count = factor.probabilities[:, 0], factor.tuning, factor.row_width
        padded = jnp.pad(matrix, [(0, -len(matrix) % tuning.band_rows), (0, 0)])
        rows = padded.reshape(-1, tuning.band_rows, count)
        first = (rows.max(1) > NEGLIGIBLE / 10).argmax(1).clip(max=count - tuning.band_columns)
        windows = (first[:, None] + jnp.arange(tuning.band_columns)[None]).astype(jnp.int32)
        blocks = jnp.take_along_axis(rows, windows[:, None], 2)
        columns = jnp.arange(count)[None]
        outside = (columns < windows[:, :1]) | (columns > windows[:, -1:])
        fits = jnp.where(outside[:, None], rows, 0).sum(2).max() <= NEGLIGIBLE
        return Banded(factor.probabilities, tuning, blocks, blocks.mT, windows, fits)

    def _expect_along(self, grid: Grid, axis: int) -> Grid:
        whole = functools.partial(super()._expect_along, grid, axis)
        return lax.cond(self.fits, lambda: self._expect_in_band(grid, axis), whole)

    def _expect_in_band(self, grid: Grid, axis: int) -> Grid:
        if axis == grid.ndim - 1:
            # Slicing along the last axis spares transposing the grid.
            width = self.windows.shape[1]
            parts = jax.vmap(lambda first: lax.dynamic_slice_in_dim(grid, first, width, axis))
            moved = jnp.einsum(
                "b...c,bcr->b...r", parts(self.windows[:, 0]), self.transposed, precision=HIGHEST
            )
            return jnp.moveaxis(moved, 0, -2).reshape(*grid.shape[:-1], -1)[..., : self.shape[0]]
        lines = take(jnp.moveaxis(grid, axis, 0), self.windows)
        moved = jnp.einsum("brc,bc...->br...", self.blocks, lines, precision=HIGHEST)
        return jnp.moveaxis(moved.reshape(-1, *moved.shape[2:])[: self.shape[0]], 0, axis)
