"""Array operations shared by the forms and the solvers, written the way XLA runs fastest."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxdp.backend.tuning import Tuning

T = TypeVar("T")

#: The default on a GPU is TF32, whose rounding the error bounds do not cover.
HIGHEST = lax.Precision.HIGHEST
_RUN = 32


def on_cpu() -> bool:
    """Whether programs are tuned for a CPU. Either tuning is correct on every backend."""
    return Tuning.of().on_host


def working_dtype() -> np.dtype:
    """float64 if JAX has 64-bit types enabled, else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def unit_roundoff(dtype: Any) -> float:
    """Half the machine epsilon: the largest relative error of one operation."""
    return float(jnp.finfo(dtype).eps) / 2


def cast_floats(tree: Any, dtype: Any) -> Any:
    """The pytree with JAX arrays for leaves, those that are floating-point in this type."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, arrays
    )


def moving_leaves(
    tree: T, tangents: Any
) -> tuple[list[Array], list[Array], Callable[[list[Array]], T]]:
    """For a derivative rule with symbolic zeros: the leaves that are being differentiated, their
    tangents, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    changes = {
        place: change
        for place, change in enumerate(jax.tree.leaves(tangents))
        if not isinstance(change, SymbolicZero) and change.dtype != jax.dtypes.float0
    }

    def rebuild(moving: list[Array]) -> T:
        new = dict(zip(changes, moving, strict=True))
        return jax.tree.unflatten(structure, [new.get(i, x) for i, x in enumerate(leaves)])

    return [leaves[place] for place in changes], list(changes.values()), rebuild


def take(array: Array, index: Any) -> Array:
    """`array[index]` for indices known to be in range."""
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def pick(table: Array, actions: Array) -> Array:
    """`table[actions[s], s]` for a table `[A, S]`."""
    count = table.shape[1]
    return take(table.reshape(-1), actions * count + jnp.arange(count, dtype=actions.dtype))


def pick_rows(tree: T, actions: Array, states: Array | None = None) -> T:
    """`x[states, actions][:, None]` for each array `x[S, A, ...]`; by default of all states."""
    if states is None:
        states = jnp.arange(len(actions), dtype=actions.dtype)

    def rows(array: Array) -> Array:
        flat = array.reshape(-1, *array.shape[2:])
        return take(flat, states * array.shape[1] + actions)[:, None]

    return jax.tree.map(rows, tree)


@jax.jit
def zero_invalid(array: Array, good: Array) -> Array:
    """Zero the entries that are not `good`, but let derivatives through.

    A bad entry then cannot spoil other members of a batch, and the NaN derivative of its
    own failed solve still reaches it.
    """
    return _zero_invalid(array, good)


_zero_invalid = jax.custom_jvp(lambda array, good: jnp.where(good, array, 0))
_zero_invalid.defjvp(lambda primals, tangents: (_zero_invalid(*primals), tangents[0]))


def nan_where(array: Array, failed: Any) -> Array:
    """NaN where `failed`. It is added, not selected, so that NaN derivatives get through too."""
    return array + jnp.where(failed, jnp.full((), jnp.nan, array.dtype), 0)


def sum_roundings(size: int) -> int:
    """The most roundings on the way from a term to the `careful_sum` of so many."""
    return size if size <= _RUN else _RUN + sum_roundings(-(-size // _RUN))


def careful_sum(vector: Array) -> Array:
    """The sum, as sums of short sums, whose rounding barely grows with the length."""
    while vector.size > _RUN:
        runs = jnp.pad(vector, (0, -vector.size % _RUN)).reshape(_RUN, -1)
        vector = lax.optimization_barrier(runs.sum(0))
    return vector.sum()


def inner(first: Array, second: Array) -> Array:
    return (first * second).sum()


def reduce_together(
    *, least: Sequence[Array] = (), most: Sequence[Array] = (), count: Sequence[Array] = ()
) -> Sequence[Array]:
    """Minima, maxima and counts of equally long vectors, in that order, from one pass.

    XLA vectorises this, as long as no floating-point sum is among them.
    """
    vectors = (*least, *most, *(mask.astype(jnp.int32) for mask in count))
    steps: list[Callable[[Array, Array], Array]] = [lax.min] * len(least)
    steps += [lax.max] * len(most) + [lax.add] * len(count)
    starts = [np.inf] * len(least) + [-np.inf] * len(most) + [0] * len(count)
    return lax.reduce(
        vectors,
        tuple(np.array(start, v.dtype) for start, v in zip(starts, vectors, strict=True)),
        lambda a, b: tuple(step(x, y) for step, x, y in zip(steps, a, b, strict=True)),
        (0,),
    )


def in_groups(table: Array, fill: Any, tuning: Tuning) -> Array:
    """A table `[A, S]` as `[groups, actions, S]`, padded with `fill`, for `reduce_groups`.

    On a CPU only a short reduction is unrolled and so vectorised over the states, which is five
    times as fast.
    """
    count = size = len(table)
    if count > tuning.action_group:
        most = int(tuning.action_group)
        size = min(range(most, most // 2, -1), key=lambda size: -count % size)
    if count % size:
        table = lax.pad(table, np.array(fill, table.dtype), [(0, -count % size, 0), (0, 0, 0)])
    return table.reshape(-1, size, table.shape[1])


def reduce_groups(
    tables: tuple[Array, ...], starts: tuple[Any, ...], combine: Any, tuning: Tuning
) -> Any:
    """`lax.reduce` over the actions of grouped tables, which XLA then never stores; each `[S]`."""
    starts = tuple(np.array(start, x.dtype) for start, x in zip(starts, tables, strict=True))
    if len(tables[0]) == 1:
        return lax.reduce(tuple(x[0] for x in tables), starts, combine, (0,))
    reduced = lax.reduce(tables, starts, combine, (1,))
    return reduce_groups(
        tuple(in_groups(x, start, tuning) for x, start in zip(reduced, starts, strict=True)),
        starts,
        combine,
        tuning,
    )


def norm(vector: Array) -> Array:
    """The largest magnitude; NaN if there is one."""
    low, high = reduce_together(least=[vector], most=[vector])
    return jnp.maximum(-low, high)
