"""Keeping a process's compiled programs within bounds.

JAX keeps a program for every shape that it has seen. A solver's takes about 12 MB and a hundred
memory mappings, and a Linux process that runs out of mappings, at 65,530 by default, crashes.
"""

import functools
import gc
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., object])

#: The programs that are kept. A model's shape takes two, to be built and solved.
MOST_PROGRAMS = 256
#: Mappings to leave free: the largest programs take several hundred, and threads need some too.
_SPARE_MAPPINGS = 4000

_traced = itertools.count(1)


def bounded_jit(function: F, **options: Any) -> F:
    """`jax.jit`, for a function that users call with any number of shapes."""

    @functools.wraps(function)
    def traced(*arguments: object, **keywords: object) -> object:
        _make_room()  # Python runs this only for a new program.
        return function(*arguments, **keywords)

    return cast(F, jax.jit(traced, **options))


def _make_room() -> None:
    """Forget every compiled program, if there are too many. Those still in use compile again.

    That includes the user's own, since a `jit` around a solve holds a solver too.
    """
    if next(_traced) % MOST_PROGRAMS == 0 or _free_mappings() < _SPARE_MAPPINGS:
        jax.clear_caches()
        gc.collect()


def _free_mappings() -> float:
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return limit - Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # Not Linux.
        return float("inf")
