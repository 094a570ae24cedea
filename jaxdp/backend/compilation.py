"""Compiling the package's programs: soon, once, and within bounds.

JAX keeps a program for every shape that it has seen. A solver's takes about 12 MB and a hundred
memory mappings, and a Linux process that runs out of mappings, at 65,530 by default, crashes.
"""

import functools
import gc
import itertools
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, cast

import jax
from jax._src import util

from jaxdp.backend import disk_cache
from jaxdp.backend.compiler_options import Scale, options_for
from jaxdp.backend.convert import is_being_traced
from jaxdp.backend.signatures import signature_of
lazy from jaxdp.backend import saved_programs as saved

#: The programs that are kept. A model's shape takes two, to be built and solved.
MOST_PROGRAMS = 256
#: Mappings to leave free: the largest programs take several hundred, and threads need some too.
_SPARE_MAPPINGS = 4000

_made = itertools.count(1)


def bounded_jit[F: Callable[..., object]](
    function: F, static: tuple[str, ...] = (), scale: Callable[..., Scale] | None = None
) -> F:
    """`jax.jit`, for a function that users call with any number of shapes.

    It takes its arguments by position, and those named in `static` are not traced. `scale` is a
    function of them, which says how to compile a call that is not part of a larger program.
    """
    places = [list(signature_of(function).parameters).index(name) for name in static]
    traced = _counted(function)

    def jit(function: Callable[..., object], size: Scale) -> Any:
        return jax.jit(function, static_argnums=places, compiler_options=options_for(size))

    jitted = functools.cache(functools.partial(jit, traced))

    @functools.wraps(function)
    def call(*arguments: object) -> object:
        if is_being_traced():
            return jitted(Scale.LARGE)(*arguments)
        size = Scale.LARGE if scale is None else scale(*arguments)
        if (cache := disk_cache.for_programs()) is not None:
            arrays = [x for place, x in enumerate(arguments) if place not in places]
            settings = size.name, *(arguments[place] for place in places)

            def lower() -> jax.stages.Lowered:
                """Anew, because the usual `jit` may hold a program that JAX loaded."""
                return jit(_counted(function), size).lower(*arguments)

            program = _through_disk(cache, function, settings, arrays, lower)
            if program is not None:
                return program(*arrays)
        return jitted(size)(*arguments)

    return cast(F, call)


def _counted(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def traced(*arguments: object) -> object:
        _make_room()  # Python runs this only for a new program.
        return function(*arguments)

    return traced


def _through_disk(
    cache: disk_cache.DiskCache,
    function: Callable[..., object],
    settings: Hashable,
    arrays: list[object],
    lower: Callable[[], jax.stages.Lowered],
) -> jax.stages.Compiled | None:
    if (signature := saved.signature(arrays)) is None:
        return None
    call, known = (function, settings, signature), _from_disk()
    if call not in known:
        program, name = None, f"{function.__module__}.{function.__name__}"
        if (key := saved.key_of(name, arrays, settings)) is not None:
            if program := saved.load(cache, key):
                _make_room()
            else:
                program = saved.compile_and_save(cache, key, lower())
        known[call] = program
    return known[call]


@util.cache()
def _from_disk() -> dict[Hashable, jax.stages.Compiled | None]:
    """The programs of calls under JAX's present settings, until it clears its caches. None stands
    for one that cannot be saved."""
    return {}


def _make_room() -> None:
    """Forget every compiled program, if there are too many. Those still in use compile again.

    That includes the user's own, since a `jit` around a solve holds a solver too.
    """
    if next(_made) % MOST_PROGRAMS == 0 or _free_mappings() < _SPARE_MAPPINGS:
        jax.clear_caches()
        gc.collect()


def _free_mappings() -> float:
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        return limit - Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # Not Linux.
        return float("inf")
