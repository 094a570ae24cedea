"""Transitions as a sure move followed by an independent random move along each axis."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxdp.backend import static
from jaxdp.backend.arrays import HIGHEST, cast_floats, pick, take
from jaxdp.backend.convert import as_floats, as_indices
from jaxdp.backend.shapes import ByState, Integer, MaskByState, Number, Numbers, Policy, Values
from jaxdp.backend.tuning import CPU, Tuning
from jaxdp.forms.banded import Banded
from jaxdp.forms.base import AtState, Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.rows import Grid, Stored, along
from jaxdp.forms.sparse import Sparse


class Factored(Form):
    """Transitions as a sure move to an afterstate, and then a random move along each axis.

    The axes move independently, each by its own factor. The grid of their destinations,
    flattened, is the state space. The product of the factors is never formed, so this is by far
    the fastest form.

    Args:
        afterstate: Where each action takes each state, `[S, A]`: a flat C-order index into a
            grid with one axis for each factor.
        factors: For each axis, a matrix `[m, n]` of the chances of going from each of its `m`
            positions to each of `n`; None, if it stays; or a `Sparse` of shape `[m, 1, K]`.

    Raises:
        ValueError: If there is no factor, or an argument has the wrong shape or type.

    Example:
        >>> wear = [[0.75, 0.25], [0.0, 1.0]]  # a machine that works may break
        >>> form = jaxdp.Factored([[0, 0], [1, 0]], [wear])  # the second action repairs it
        >>> mdp = jaxdp.MDP(form, [[10, 5], [0, -5]], 0.9)
        >>> mdp.transitions.expect(jnp.array([100.0, 0.0])).tolist()
        [[75.0, 75.0], [0.0, 75.0]]
    """

    #: The afterstates, transposed: reductions over a leading action axis vectorise.
    targets: Int[Array, "A S"]
    factors: tuple[Stored | None, ...]
    #: The shape of the grid of destinations, which `placed` sets.
    sizes: tuple[int, ...] = static()
    #: A short last factor, transposed and padded with zeros to whole SIMD registers, which halves
    #: the time of the products on a CPU. `targets` then index a grid that is padded likewise.
    aligned: Float[Array, "n padded"] | None
    #: A model replaces it by its own.
    tuning: Tuning

    def __init__(self, afterstate: Numbers, factors: Sequence[Numbers | Stored | None]) -> None:
        targets = as_indices(afterstate, "afterstate").T
        if targets.ndim != 2 or len(factors) == 0:
            raise ValueError(
                "Factored takes afterstate of shape [S, A] and at least one factor, "
                f"not {targets.shape[::-1]} and {len(factors)}"
            )
        factors = tuple(map(_as_factor, factors))
        vars(self).update(targets=targets, factors=factors, sizes=(), aligned=None, tuning=CPU)

    @property
    def afterstate(self) -> Int[Array, "S A"]:
        """The flat index `[S, A]` of where each action takes each state."""
        return self._unpadded(self.targets).T

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets.shape[1], self.targets.shape[0]

    @property
    def terms(self) -> Number:
        return sum(factor.terms + 1 for _, factor in self._moving)

    def arrivals(self, count: int) -> Number:
        # The sums follow one another, so their lengths add up and do not multiply.
        targets = self._unpadded(self.targets).ravel()
        gathered = jnp.bincount(targets, length=math.prod(self._origins)).max()
        return gathered + sum(jnp.max(f.arrivals(self.sizes[axis])) + 1 for axis, f in self._moving)

    @property
    def _size(self) -> float:
        return self.targets.size + sum(factor._size for _, factor in self._moving)

    @property
    def _moving(self) -> list[tuple[int, Stored]]:
        """The axes that do not stay, with their factors."""
        return [(axis, factor) for axis, factor in enumerate(self.factors) if factor is not None]

    @property
    def _origins(self) -> tuple[int, ...]:
        """The shape of the afterstate grid."""
        pairs = zip(self.factors, self.sizes, strict=True)
        return tuple(size if factor is None else factor.shape[0] for factor, size in pairs)

    def _each_axis(self, move: Callable[[Stored, Grid, int], Grid], values: Values) -> Grid:
        """Carry values back to the afterstates, flat."""
        grid, moving = values.reshape(self.sizes), self._moving
        if self.aligned is None:  # Factors that shrink the grid go first.
            moving.sort(key=lambda at: at[1].shape[0] / self.sizes[at[0]])
        else:  # The last of the two goes first, so that the other works on aligned rows.
            moving.reverse()
        for axis, factor in moving:
            grid = move(factor, grid, axis)
        return grid.reshape(-1)

    def _expect_distinct(self, values: Values) -> Grid:
        def move(factor: Stored, grid: Grid, axis: int) -> Grid:
            if self.aligned is not None and axis == grid.ndim - 1:
                return jnp.dot(grid, self.aligned, precision=HIGHEST)
            return factor._expect_along(grid, axis)

        return self._each_axis(move, values)

    def _for_each_pair(self, distinct: Grid) -> ByState:
        return take(distinct, self.targets).T

    def expect(self, values: Values) -> ByState:
        return self._for_each_pair(self._expect_distinct(values))

    def expect_at(self, values: Values, state: Integer) -> AtState:
        return take(self._expect_distinct(values), self.targets[:, state])

    def largest(self, values: Values) -> ByState:
        grid = self._each_axis(lambda f, grid, axis: along(f.largest, grid, axis), values)
        return take(grid, self._unpadded(self.targets)).T

    def restrict(self, policy: Policy) -> Form:
        return self._with(targets=pick(self.targets, policy)[None])

    def float32_approximation(self) -> Form:
        factors = tuple(f and Banded.of(f.float32_approximation()) for f in self.factors)
        return self._with(factors=factors, aligned=cast_floats(self.aligned, jnp.float32))

    def sample(self, key: PRNGKeyArray, state: Integer, action: Integer) -> tuple[Integer, bool]:
        target = self._unpadded(take(self.targets, (action, state)))
        origin = jnp.unravel_index(target, self._origins)
        keys = jax.random.split(key, len(origin))
        moved = tuple(
            place if factor is None else factor.sample(key, place, jnp.int32(0))[0]
            for factor, place, key in zip(self.factors, origin, keys, strict=True)
        )
        return jnp.ravel_multi_index(moved, self.sizes, mode="clip").astype(jnp.int32), False

    def placed(self, shape: tuple[int, ...]) -> Factored:
        # The number of destinations of each factor, or 0 where only the state space tells.
        known = [f.row_width if isinstance(f, Dense) else 0 for f in self.factors]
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

    def strays(self, count: int) -> MaskByState:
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

    def normalised(self, used: MaskByState, count: int) -> tuple[Form, ByState]:
        factors, totals = list(self.factors), jnp.ones(self._origins)
        for axis, factor in self._moving:
            factors[axis], sums = factor.normalised(jnp.ones(factor.shape, bool), self.sizes[axis])
            totals *= self._spread(sums, axis)
        targets = jnp.clip(self.targets, 0, totals.size - 1)
        form = self._with(targets=targets, factors=tuple(factors))
        totals = take(jax.lax.optimization_barrier(totals.reshape(-1)), targets)
        return form._with_aligned_factor(), totals.T

    def _with_aligned_factor(self) -> Factored:
        last, rows, tuning = self.factors[-1], self._origins[-1], self.tuning
        short = tuning.lanes < rows <= min(tuning.padded_factor, self.sizes[-1])
        small = len(self.factors) == 2 and math.prod(self._origins) <= tuning.padded_grid
        if not (short and small and isinstance(last, Dense)):
            return self
        extra = -rows % tuning.lanes
        return self._with(
            targets=self.targets + extra * jax.lax.div(self.targets, jnp.int32(rows)),
            aligned=jnp.pad(last.probabilities[:, 0].T, [(0, 0), (0, extra)]),
        )

    def _unpadded(self, targets: Int[Array, "..."]) -> Int[Array, "..."]:
        if self.aligned is None:
            return targets
        padded = self.aligned.shape[1]
        return targets - (padded - self._origins[-1]) * (targets // padded)

    def _spread(self, rows: Shaped[Array, "m 1"], axis: int) -> Shaped[Array, "*axes"]:
        """An entry for each of one factor's rows, repeated over the afterstate grid."""
        return jax.lax.broadcast_in_dim(rows[:, 0], self._origins, (axis,))


def _as_factor(factor: Numbers | Stored | None) -> Stored | None:
    if isinstance(factor, Sparse) and (factor.shape[1] != 1 or factor.ends is not None):
        raise ValueError("a Sparse factor must have shape [m, 1, K] and no ends")
    if factor is None or isinstance(factor, Stored):
        return factor
    matrix = as_floats(factor, "a factor")
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"a factor must be a matrix or None, not of shape {matrix.shape}")
    return Dense(matrix[:, None], CPU)
