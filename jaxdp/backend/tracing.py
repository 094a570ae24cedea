"""Two things that JAX gets silently wrong while it traces a user's function, put right.

JAX offers no hook for either, so a function of its own is wrapped, on first use. Outside these
context managers, and in other threads, the wrappers change nothing.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax._src import dtypes
from jaxtyping import Array, Bool, Shaped

#: From a traced value and a text, to whether they are equal.
type TextComparison = Callable[[Shaped[Array, "..."], str], Bool[Array, "..."]]

_views = contextvars.ContextVar[dict[int, tuple[np.ndarray, np.ndarray]] | None](
    "views", default=None
)
_comparison = contextvars.ContextVar[TextComparison | None]("comparison", default=None)


def fresh_conversions() -> contextlib.AbstractContextManager[None]:
    """Convert NumPy arrays as they are now, in the present precision.

    JAX remembers its conversion of an array by the array's identity, for as long as any trace
    holds it. After a float32 `jit`, a float64 trace would be handed the rounded copy, and the
    other way round. So each array is replaced by a new view, which JAX has not seen.
    """
    _wrap_conversion()
    return _setting(_views, {})


def comparing_text(compare: TextComparison) -> contextlib.AbstractContextManager[None]:
    """Let `compare` decide `traced == "text"`, which is otherwise always False."""
    _wrap_equality()
    return _setting(_comparison, compare)


@contextlib.contextmanager
def _setting[T](variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@functools.cache
def _wrap_conversion() -> None:
    convert = dtypes.canonicalize_value

    def convert_afresh(value: object) -> object:
        if type(value) is np.ndarray and (views := _views.get()) is not None:
            # One view for each array, or the trace would hold a constant for each use.
            # Keeping the array itself keeps its identity from being reused.
            value = views.setdefault(id(value), (value, value.view()))[1]
        return convert(value)

    dtypes.canonicalize_value = convert_afresh


@functools.cache
def _wrap_equality() -> None:
    def wrap(name: str) -> None:
        original = getattr(jax.core.Tracer, name)

        def compare(traced: Shaped[Array, "..."], other: object) -> object:
            if isinstance(other, str) and (comparison := _comparison.get()) is not None:
                equal = comparison(traced, other)
                return equal if name == "__eq__" else ~equal
            return original(traced, other)

        setattr(jax.core.Tracer, name, compare)

    wrap("__eq__")
    wrap("__ne__")
