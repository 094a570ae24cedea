"""Transitions as a sure move followed by an independent random move along each axis."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdp.backend.arrays import HIGHEST, cast_floats, on_cpu, pick, take
from jaxdp.backend.convert import as_floats, as_indices
from jaxdp.backend.record import static
from jaxdp.forms.banded import Banded
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.sparse import Sparse

#: A SIMD register's numbers; the longest last axis, and the largest grid, that gain by padding.
_LANES, _SHORT, _SMALL = 8, 64, 2**16


class Factored(Form):
    """Action `a` takes state `s` to `afterstate[s, a]`; then each axis moves by its own matrix.

    `afterstate[S, A]` is a flat C-order index into a grid with one axis for each factor. A
    factor is a matrix `[m, n]` of the chances of going from each of that axis's `m` positions
    to each of `n`; `None` for an axis that stays; or a `Sparse` of shape `[m, 1, K]`. The grid
    of destinations, flattened, is the state space. The product of the factors is never formed.
    """

    #: `[A, S]`: reductions over a leading action axis vectorise.
    targets: Array
    factors: tuple[Dense | Sparse | None, ...]
    #: The destination grid; known once the form has met its state space.
    sizes: tuple[int, ...] = static()
    #: A short last factor, transposed and padded with zeros to whole SIMD registers, which halves
    #: the time of the products on a CPU. `targets` then index a grid that is padded likewise.
    aligned: Array | None

    def __init__(self, afterstate: Any, factors: Sequence[Any]) -> None:
        afterstate = as_indices(afterstate, "afterstate")
        if afterstate.ndim != 2 or len(factors) == 0:
            raise ValueError(
                "Factored takes afterstate of shape [S, A] and at least one factor, "
                f"not {afterstate.shape} and {len(factors)}"
            )
        vars(self).update(
            targets=afterstate.T, factors=tuple(map(_as_factor, factors)), sizes=(), aligned=None
        )

    @property
    def afterstate(self) -> Array:
        return self._unpadded(self.targets).T

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets.shape[1], self.targets.shape[0]

    @property
    def terms(self) -> Any:
        return sum(factor.terms + 1 for factor in self.factors if factor is not None)

    def arrivals(self, count: int) -> Any:
        # The sums follow one another, so their lengths add up and do not multiply.
        gathered = jnp.bincount(
            self._unpadded(self.targets).ravel(), length=math.prod(self._origins)
        )
        axes = zip(self.factors, self.sizes, strict=True)
        return gathered.max() + sum(f.arrivals(size).max() + 1 for f, size in axes if f is not None)

    @property
    def _origins(self) -> tuple[int, ...]:
        """The shape of the afterstate grid."""
        pairs = zip(self.factors, self.sizes, strict=True)
        return tuple(size if factor is None else factor.shape[0] for factor, size in pairs)

    def _each_axis(self, move: Callable[[Form, Array, int], Array], values: Array) -> Array:
        """Carry values `[S]` back to the afterstates, flat."""
        grid = values.reshape(self.sizes)
        moving = [(axis, factor) for axis, factor in enumerate(self.factors) if factor is not None]
        if self.aligned is None:  # Factors that shrink the grid go first.
            moving.sort(key=lambda at: at[1].shape[0] / self.sizes[at[0]])
        else:  # The last of the two goes first, so that the other works on aligned rows.
            moving.reverse()
        for axis, factor in moving:
            grid = move(factor, grid, axis)
        return grid.reshape(-1)

    def _afterstate_values(self, values: Array) -> Array:
        def move(factor: Form, grid: Array, axis: int) -> Array:
            if self.aligned is not None and axis == grid.ndim - 1:
                return jnp.dot(grid, self.aligned, precision=HIGHEST)
            return _expect_along(factor, grid, axis)

        return self._each_axis(move, values)

    def expect(self, values: Array) -> Array:
        return take(self._afterstate_values(values), self.targets).T

    def expect_at(self, values: Array, state: Array) -> Array:
        return take(self._afterstate_values(values), self.targets[:, state])

    def largest(self, values: Array) -> Array:
        grid = self._each_axis(lambda f, grid, axis: _along(f.largest, grid, axis), values)
        return take(grid, self._unpadded(self.targets)).T

    def restrict(self, policy: Array) -> Form:
        return self._with(targets=pick(self.targets, policy)[None])

    def float32_approximation(self) -> Form:
        factors = tuple(
            factor and Banded.of(factor.float32_approximation()) for factor in self.factors
        )
        return self._with(factors=factors, aligned=cast_floats(self.aligned, jnp.float32))

    def sample(self, key: Array, state: Array, action: Array) -> tuple[Array, Any]:
        origin = jnp.unravel_index(
            self._unpadded(take(self.targets, (action, state))), self._origins
        )
        keys = jax.random.split(key, len(origin))
        moved = tuple(
            place if factor is None else factor.sample(key, place, jnp.int32(0))[0]
            for factor, place, key in zip(self.factors, origin, keys, strict=True)
        )
        return jnp.ravel_multi_index(moved, self.sizes, mode="clip").astype(jnp.int32), False

    def placed(self, shape: tuple[int, ...]) -> "Factored":
        known = [f.probabilities.shape[2] if isinstance(f, Dense) else 0 for f in self.factors]
        count, last = math.prod(shape), len(known) - 1
        # Factors pair off with the state axes, and the last takes all the axes that are left.
        candidates = []
        if last < len(shape) or (last == len(shape) and known[last]):
            candidates.append([*shape[:last], math.prod(shape[last:])])
        if len(known) != len(shape) and known.count(0) <= 1:
            candidates.append([size or count // math.prod(filter(None, known)) for size in known])
        for sizes in candidates:
            agree = all(size in (0, found) for size, found in zip(known, sizes, strict=True))
            if agree and math.prod(sizes) == count:
                targets = self._unpadded(self.targets)
                return self._with(targets=targets, sizes=tuple(sizes), aligned=None)
        raise ValueError(
            f"the factors lead to a grid of shape ({', '.join(str(size or '?') for size in known)})"
            f", but the state space has shape {shape}; pass states with one axis for each factor, "
            "and factors whose rows are the origins"
        )

    def strays(self, count: int) -> Any:
        grid = math.prod(self._origins)
        outside = (self.targets < 0) | (self.targets >= grid)
        for axis, factor in enumerate(self.factors):
            if isinstance(factor, Sparse):
                rows = self._spread(factor.strays(self.sizes[axis]), axis)
                outside |= rows.reshape(-1).at[self.targets].get(mode="clip")
        return outside.T

    def describe_stray(self, state: int, action: int, count: int) -> str:
        target, grid = int(self.targets[action, state]), math.prod(self._origins)
        if not 0 <= target < grid:
            return f"a successor is outside the afterstates: {target} is not from 0 to {grid - 1}"
        origin = np.unravel_index(target, self._origins)
        return next(
            f"in factor {axis}, {factor.describe_stray(int(origin[axis]), 0, self.sizes[axis])}"
            for axis, factor in enumerate(self.factors)
            if isinstance(factor, Sparse) and factor.strays(self.sizes[axis])[origin[axis], 0]
        )

    def normalised(self, used: Array, count: int) -> tuple[Form, Array]:
        factors: list[Form | None] = list(self.factors)
        totals = jnp.ones(self._origins)
        for axis, factor in enumerate(self.factors):
            if factor is not None:
                every_row = jnp.ones(factor.shape, bool)
                factors[axis], sums = factor.normalised(every_row, self.sizes[axis])
                totals *= self._spread(sums, axis)
        targets = jnp.clip(self.targets, 0, totals.size - 1)
        form = self._with(targets=targets, factors=tuple(factors))
        totals = take(jax.lax.optimization_barrier(totals.reshape(-1)), targets)
        return form._with_aligned_factor(), totals.T

    def _with_aligned_factor(self) -> "Factored":
        last, rows = self.factors[-1], self._origins[-1]
        short = _LANES < rows <= min(_SHORT, self.sizes[-1]) and len(self.factors) == 2
        small = math.prod(self._origins) <= _SMALL
        if not (short and small and isinstance(last, Dense) and on_cpu()):
            return self
        extra = -rows % _LANES
        return self._with(
            targets=self.targets + extra * jax.lax.div(self.targets, jnp.int32(rows)),
            aligned=jnp.pad(last.probabilities[:, 0].T, [(0, 0), (0, extra)]),
        )

    def _unpadded(self, targets: Array) -> Array:
        if self.aligned is None:
            return targets
        padded = self.aligned.shape[1]
        return targets - (padded - self._origins[-1]) * (targets // padded)

    def _spread(self, rows: Array, axis: int) -> Array:
        """One factor's `[m, 1]` over the afterstate grid."""
        return jax.lax.broadcast_in_dim(rows[:, 0], self._origins, (axis,))


def _as_factor(factor: Any) -> Dense | Sparse | None:
    if isinstance(factor, Sparse) and (factor.shape[1] != 1 or factor.ends is not None):
        raise ValueError("a Sparse factor must have shape [m, 1, K] and no ends")
    if factor is None or isinstance(factor, Dense | Sparse):
        return factor
    matrix = as_floats(factor, "a factor")
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"a factor must be a matrix or None, not of shape {matrix.shape}")
    return Dense(matrix[:, None])


def _along(apply: Callable[[Array], Array], grid: Array, axis: int) -> Array:
    """Apply a factor's method, `[n]` to `[m, 1]`, to every line of the grid along an axis."""
    lines = jnp.moveaxis(grid, axis, 0)
    moved = jax.vmap(apply, 1, 2)(lines.reshape(len(lines), -1))
    return jnp.moveaxis(moved.reshape(-1, *lines.shape[1:]), 0, axis)


def _expect_along(factor: Form, grid: Array, axis: int) -> Array:
    if isinstance(factor, Banded):
        dense = functools.partial(_expect_along, factor.dense, grid, axis)
        return jax.lax.cond(factor.fits, lambda: factor.expect_along(grid, axis), dense)
    if not isinstance(factor, Dense):
        return _along(factor.expect, grid, axis)
    matrix = factor.probabilities[:, 0]
    if axis == grid.ndim - 1:
        return jnp.dot(grid, matrix.T, precision=HIGHEST)
    return jnp.moveaxis(jnp.tensordot(matrix, grid, (1, axis), precision=HIGHEST), 0, axis)
