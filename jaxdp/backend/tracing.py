"""Two things that JAX gets silently wrong while it traces a user's function, put right.

JAX offers no hook for either, so a function of its own is wrapped, on first use. Outside these
context managers, and in other threads, the wrappers change nothing.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import dtypes

T = TypeVar("T")

#: From a traced value and a text, to whether they are equal.
TextComparison = Callable[[jax.Array, str], jax.Array]

_views = contextvars.ContextVar[dict[int, tuple[np.ndarray, np.ndarray]] | None](
    "views", default=None
)
_comparison = contextvars.ContextVar[TextComparison | None]("comparison", default=None)


def fresh_conversions() -> contextlib.AbstractContextManager[None]:
    """Convert NumPy arrays as they are now, in the present precision.

    JAX remembers its conversion of an array by the array's identity, for as long as any trace
    holds it. After a float32 `jit`, a float64 trace would be handed the rounded copy, and the
    other way round. A new view of the array has no such past, and leaves none.
    """
    _wrap_conversion()
    return _setting(_views, {})


def comparing_text(compare: TextComparison) -> contextlib.AbstractContextManager[None]:
    """Let `compare` decide `traced == "text"`, which is otherwise always False."""
    _wrap_equality()
    return _setting(_comparison, compare)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@functools.cache
def _wrap_conversion() -> None:
    convert = dtypes.canonicalize_value

    def convert_afresh(value: Any) -> Any:
        if type(value) is np.ndarray and (views := _views.get()) is not None:
            # One view for each array, or the trace would hold a constant for each use.
            # Keeping the array itself keeps its identity from being reused.
            value = views.setdefault(id(value), (value, value.view()))[1]
        return convert(value)

    dtypes.canonicalize_value = convert_afresh


@functools.cache
def _wrap_equality() -> None:
    def wrapped(operator: Callable[[Any, Any], Any], negated: bool) -> Callable[[Any, Any], Any]:
        def compare(traced: jax.Array, other: Any) -> Any:
            if isinstance(other, str) and (comparison := _comparison.get()) is not None:
                equal = comparison(traced, other)
                return ~equal if negated else equal
            return operator(traced, other)

        return compare

    tracer: Any = jax.core.Tracer
    tracer.__eq__, tracer.__ne__ = wrapped(tracer.__eq__, False), wrapped(tracer.__ne__, True)
