"""Array operations shared by the forms and the solvers, written the way XLA runs fastest."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Bool, PyTree, Shaped

from jaxdp.backend.shapes import AnyArray, Condition, Floats, Indices, Policy, Scalar, Vector
from jaxdp.backend.tuning import Tuning

#: A table `[A, S]` whose actions are split into groups.
type Grouped = Shaped[Array, "groups actions S"]

#: The default on a GPU is TF32, whose rounding the error bounds do not cover.
HIGHEST = lax.Precision.HIGHEST
#: The length of the short sums in `careful_sum`.
_RUN = 32


def working_dtype() -> np.dtype:
    """float64 if JAX has 64-bit types enabled, else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def unit_roundoff(dtype: DTypeLike) -> float:
    """Half the machine epsilon: the largest relative error of one operation."""
    return float(jnp.finfo(dtype).eps) / 2


def least_relative(dtype: DTypeLike) -> float:
    """The least size to which an error is held in proportion; below it, underflow counts too."""
    return float(jnp.finfo(dtype).tiny) / unit_roundoff(dtype) ** 2.5


def cast_floats[T](tree: T, dtype: DTypeLike) -> T:
    """The pytree with JAX arrays for leaves, those that are floating-point in this type."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, arrays
    )


def moving_leaves[T](
    tree: T, tangents: PyTree
) -> tuple[list[Floats], list[Floats], Callable[[list[Floats]], T]]:
    """For a derivative rule with symbolic zeros: the leaves that are being differentiated, their
    tangents, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    changes = {
        place: change
        for place, change in enumerate(jax.tree.leaves(tangents))
        if not isinstance(change, SymbolicZero) and change.dtype != jax.dtypes.float0
    }

    def rebuild(moving: list[Floats]) -> T:
        new = dict(zip(changes, moving, strict=True))
        return jax.tree.unflatten(structure, [new.get(i, x) for i, x in enumerate(leaves)])

    return [leaves[place] for place in changes], list(changes.values()), rebuild


def take(array: AnyArray, index: AnyArray | tuple[AnyArray | int, ...]) -> Shaped[Array, "..."]:
    """`array[index]` for indices known to be in range."""
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def pick(table: Shaped[Array, "A S"], actions: Policy) -> Shaped[Array, " S"]:
    """`table[actions[s], s]`."""
    count = table.shape[1]
    return take(table.reshape(-1), actions * count + jnp.arange(count, dtype=actions.dtype))


def pick_rows[T](tree: T, actions: Indices, states: Indices | None = None) -> T:
    """`x[states, actions][:, None]` for each array `x[S, A, ...]`; by default of all states."""
    if states is None:
        states = jnp.arange(len(actions), dtype=actions.dtype)

    def rows(array: Shaped[Array, "S A ..."]) -> Shaped[Array, "n 1 ..."]:
        flat = array.reshape(-1, *array.shape[2:])
        return take(flat, states * array.shape[1] + actions)[:, None]

    return jax.tree.map(rows, tree)


@jax.jit
def zero_invalid(array: Floats, good: Bool[Array, "*#shape"]) -> Floats:
    """Zero the entries that are not `good`, but let derivatives through.

    A bad entry then cannot spoil other members of a batch, and the NaN derivative of its
    own failed solve still reaches it.
    """
    return _zero_invalid(array, good)


_zero_invalid = jax.custom_jvp(lambda array, good: jnp.where(good, array, 0))
_zero_invalid.defjvp(lambda primals, tangents: (_zero_invalid(*primals), tangents[0]))


def nan_where(array: Floats, failed: Condition | Bool[Array, "*#shape"]) -> Floats:
    """NaN where `failed`. It is added, not selected, so that NaN derivatives get through too."""
    return array + jnp.where(failed, jnp.full((), jnp.nan, array.dtype), 0)


def sum_roundings(size: int) -> int:
    """The most roundings on the way from a term to the `careful_sum` of so many."""
    return size if size <= _RUN else _RUN + sum_roundings(-(-size // _RUN))


def careful_sum(vector: Vector) -> Scalar:
    """The sum, as sums of short sums, whose rounding barely grows with the length."""
    while vector.size > _RUN:
        runs = jnp.pad(vector, (0, -vector.size % _RUN)).reshape(_RUN, -1)
        vector = lax.optimization_barrier(runs.sum(0))
    return vector.sum()


def inner(first: Vector, second: Vector) -> Scalar:
    return (first * second).sum()


def reduce_together(
    *,
    least: Sequence[Vector] = (),
    most: Sequence[Vector] = (),
    count: Sequence[Bool[Array, " n"]] = (),
) -> Sequence[Scalar]:
    """Minima, maxima and counts of equally long vectors, in that order, from one pass.

    XLA vectorises this, as long as no floating-point sum is among them.
    """
    vectors = (*least, *most, *(mask.astype(jnp.int32) for mask in count))
    steps: list[Callable[[Scalar, Scalar], Scalar]] = [lax.min] * len(least)
    steps += [lax.max] * len(most) + [lax.add] * len(count)
    starts = [np.inf] * len(least) + [-np.inf] * len(most) + [0] * len(count)
    return lax.reduce(
        vectors,
        tuple(np.array(start, v.dtype) for start, v in zip(starts, vectors, strict=True)),
        lambda a, b: tuple(step(x, y) for step, x, y in zip(steps, a, b, strict=True)),
        (0,),
    )


def in_groups(table: Shaped[Array, "A S"], fill: float, tuning: Tuning) -> Grouped:
    """The table, padded with `fill`, for `reduce_groups`. See `Tuning.action_group`."""
    count = size = len(table)
    if count > tuning.action_group:
        most = int(tuning.action_group)
        size = min(range(most, most // 2, -1), key=lambda size: -count % size)
    if count % size:
        table = lax.pad(table, np.array(fill, table.dtype), [(0, -count % size, 0), (0, 0, 0)])
    return table.reshape(-1, size, table.shape[1])


def reduce_groups(
    tables: Sequence[Grouped],
    starts: Sequence[float],
    combine: Callable[[Sequence[Scalar], Sequence[Scalar]], Sequence[Scalar]],
    tuning: Tuning,
) -> Sequence[Shaped[Array, " S"]]:
    """`lax.reduce` over the actions of several tables at once, which XLA then never stores."""
    initial = tuple(np.array(start, x.dtype) for start, x in zip(starts, tables, strict=True))
    if len(tables[0]) == 1:
        return lax.reduce(tuple(x[0] for x in tables), initial, combine, (0,))
    reduced = lax.reduce(tuple(tables), initial, combine, (1,))
    groups = [in_groups(x, start, tuning) for x, start in zip(reduced, starts, strict=True)]
    return reduce_groups(groups, starts, combine, tuning)


def finite_norm(values: Floats) -> Scalar:
    """The largest magnitude, apart from the -inf of a dead end; NaN if there is one."""
    return jnp.abs(jnp.where(values == -jnp.inf, 0, values)).max()


def norm(vector: Vector) -> Scalar:
    """The largest magnitude; NaN if there is one."""
    low, high = reduce_together(least=[vector], most=[vector])
    return jnp.maximum(-low, high)
