"""From what users pass, traced or not, to numbers and arrays."""

import reprlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array, PyTree, Shaped

from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.machine import core_count
from jaxdp.backend.shapes import AnyArray
from jaxdp.backend.spelling import spelled
from jaxdp.backend.storage import ALIGNMENT, COPY_PARTS, LARGE_COPY
from jaxdp.backend.tuning import Tuning

#: These are never traced, and much faster to test for than JAX's types.
_PLAIN = (float, int, np.ndarray, np.generic, type(None))
_SHOWN = reprlib.Repr()
_SHOWN.maxlevel, _SHOWN.maxstring, _SHOWN.maxother = 2, 60, 60


def brief(value: object) -> str:
    """A value as a message shows it: on one line, and never a whole table."""
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not is_traced(value):
        if value.size > _SHOWN.maxlist:
            return f"an array of shape {value.shape}"
        value = value.tolist()
    return " ".join(_SHOWN.repr(value).split())


def is_traced(tree: PyTree) -> bool:
    if isinstance(tree, _PLAIN):
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_being_traced() -> bool:
    """Whether the caller is under `jit`, `vmap` or `grad`, even if its arrays are concrete."""
    return type(core.find_top_trace(())).__name__ != "EvalTrace"


def as_array(value: object, name: str) -> Any:
    """A JAX array as it is, and other numbers as NumPy's, which stay concrete inside `jit`."""
    if not isinstance(value, _PLAIN) and isinstance(value, jax.Array):
        return value
    try:
        array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number or a rectangular array of numbers") from error
    if array is value and array.ndim:
        # JAX caches its conversion of a NumPy array by identity, even across precisions.
        array = array.view()
    if array.dtype.kind not in "biuf":
        found = brief(value) if array.size < 5 else f"an array of {array.dtype}"
        raise ValueError(f"{name} must hold real numbers, not {found}")
    return array


def as_floats(value: object, name: str) -> Any:
    """A floating-point array, in the precision that it came in if it had one."""
    array = as_array(value, name)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(working_dtype())


def as_indices(value: object, name: str) -> Any:
    """An integer array in which an index too large for 32 bits stays out of range."""
    array = as_array(value, name)
    if array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer indices, not {array.dtype}")
    if array.dtype.itemsize > 4:
        array = array.clip(-(2**31) if array.dtype.kind == "i" else 0, 2**31 - 1)
    return array.astype(np.int32) if array.dtype != np.int32 else array


def whole(value: object, name: str, least: int = 0, most: float = np.inf) -> int:
    """A whole number that shapes an array or a loop, and so cannot be traced."""
    if type(value) is int and least <= value <= most:
        return value
    if is_traced(value):
        remedy = spelled("in a sweep, name it in {static}")
        raise ValueError(f"{name} is a size, so it cannot be traced; {remedy}")
    number = value if type(value) is int else as_array(value, name)
    if np.ndim(number) or not least <= number <= most or number == np.inf or number != int(number):
        limit = "up" if most == np.inf else f"to {most:,}"
        raise ValueError(f"{name} must be a whole number from {least} {limit}, not {brief(value)}")
    return int(number)


def snapshot[T](tree: T) -> T:
    """The pytree with copies of its arrays, which later changes to the caller's cannot reach."""

    def copy(leaf: object) -> object:
        if not isinstance(leaf, np.ndarray | jax.Array) or is_traced(leaf):
            return leaf
        if isinstance(leaf, jax.Array):
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                return leaf
            if leaf.nbytes > LARGE_COPY or not Tuning.of(leaf).on_host:
                return defensive_copy(leaf)
        return np.array(leaf)

    return jax.tree.map(copy, tree)


def defensive_copy(array: AnyArray) -> Shaped[Array, "..."]:
    """A large array on the device, safe from later changes to the memory that it came from.

    On a CPU even a JAX array may share that memory. NumPy asks for huge pages and XLA does not,
    so this copies up to five times as fast as JAX would.
    """
    if not Tuning.of(array).on_host:
        return jnp.asarray(array)
    place = array.sharding if isinstance(array, jax.Array) and array.committed else None
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % ALIGNMENT)
    parts = (np.array_split(np.asarray(x), COPY_PARTS) for x in (copy, array))
    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(np.copyto, *parts))
    return jax.device_put(copy, place)
