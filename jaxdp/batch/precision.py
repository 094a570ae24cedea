"""Running a user's function in another precision than JAX last saw it in."""

import functools
import inspect
import types
from typing import Any

import jax
import numpy as np


def with_fresh_arrays(function: Any) -> Any:
    """The function, with new views of the NumPy arrays that JAX holds a stale copy of.

    JAX caches its conversion of an array by identity and not by precision. While a float32 trace
    that used the array lives, a float64 trace would be given the rounded copy.
    """
    if isinstance(function, functools.partial):
        return functools.partial(
            with_fresh_arrays(function.func), *function.args, **function.keywords
        )
    if not isinstance(function, types.FunctionType) or not any(map(_is_stale, _reads(function))):
        return function

    def fresh(value: Any) -> Any:
        return value.view() if isinstance(value, np.ndarray) else value

    cells = [
        types.CellType(fresh(cell.cell_contents)) if _is_stale(_contents(cell)) else cell
        for cell in function.__closure__ or ()
    ]
    names = {name: fresh(value) for name, value in function.__globals__.items()}
    defaults = tuple(map(fresh, function.__defaults__ or ()))
    copy = types.FunctionType(function.__code__, names, None, defaults, tuple(cells))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not yet assigned.
        return None


def _reads(function: types.FunctionType) -> list[Any]:
    """What it closes over, its defaults, and the globals that it or its inner functions name."""
    names, codes = set[str](), [function.__code__]
    while codes:
        code = codes.pop()
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    cells = map(_contents, function.__closure__ or ())
    return [*cells, *(function.__defaults__ or ()), *map(function.__globals__.get, names)]


def _is_stale(value: Any) -> bool:
    if type(value) is not np.ndarray or value.dtype.kind not in "fi":
        return False
    seen = jax.eval_shape(lambda: jax.numpy.asarray(value)).dtype
    return seen != jax.dtypes.canonicalize_dtype(value.dtype)
