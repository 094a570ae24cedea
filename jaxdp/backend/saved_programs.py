"""The package's own programs, found on disk without being traced.

JAX finds a compiled program by its lowered code, and tracing and lowering take longer than loading.
These are found by all that a trace can depend on: the software, the device, JAX's settings, and the
arguments' structure and types. A call that brings code of its own, such as a `Form`, has no entry.
"""

import hashlib
import io
import os
import pickle
import re
import sys
import types
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jaxlib
import numpy as np
from jax._src import config
from jax._src.lib import xla_client
from jax.experimental import serialize_executable
from jaxtyping import PyTree

from jaxdp.backend import software
from jaxdp.backend.disk_cache import DiskCache

#: The modules whose classes may stand in a call that is saved.
_KNOWN_CODE = ("jaxdp", "builtins", "numpy")
_UNPICKLABLE = pickle.PicklingError, AttributeError, TypeError


def signature(arguments: PyTree) -> Hashable | None:
    """Equal for calls that run the same program; None unless JAX is free to choose the device."""
    leaves, structure = jax.tree.flatten(arguments)
    if any(isinstance(leaf, jax.Array) and leaf.committed for leaf in leaves):
        return None
    return structure, tuple(map(jax.typeof, leaves))


def key_of(name: str, arguments: PyTree, settings: object) -> str | None:
    """The entry's name for a call of the package's function `name`, if it can have one."""
    is_placed = config.default_device.value or not jax.sharding.get_abstract_mesh().empty
    if is_placed or not software.is_as_loaded():
        return None
    leaves, structure = jax.tree.flatten(arguments)
    device = jax.local_devices()[0]
    identity = [
        (software.source_digest(), sys.version, np.__version__, jax.__version__),
        (jaxlib.__version__, device.client.platform_version, os.environ.get("XLA_FLAGS")),
        # This covers the processor's instructions.
        (xla_client.get_topology_for_devices([device]).fingerprint(), device.id),
        (_jax_settings(), repr([jax.typeof(leaf) for leaf in leaves])),
        (settings, list(_nodes(structure))),
    ]
    text = io.BytesIO()
    try:
        _OwnCodeOnly(text).dump(identity)
    except _UNPICKLABLE:
        return None
    return f"{name}-{hashlib.sha256(text.getvalue()).hexdigest()}"


def _jax_settings() -> str:
    """Apart from those that say where the cache is."""
    named = sorted(item for item in jax.config.values.items() if "_cache_" not in item[0])
    return re.sub(r" at 0x\w+", "", repr((named, config.trace_context())))


def _nodes(structure: jax.tree_util.PyTreeDef) -> Iterator[object]:
    children = structure.children()
    yield structure.node_data(), len(children)
    for child in children:
        yield from _nodes(child)


class _OwnCodeOnly(pickle.Pickler):
    """Pickles name a class or a function and omit its code, so only known code may be named."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Equal objects then give equal bytes, whether or not they are shared.

    def reducer_override(self, thing: object) -> Any:
        code = thing if isinstance(thing, type | types.FunctionType) else type(thing)
        if code.__module__.partition(".")[0] not in _KNOWN_CODE:
            raise pickle.PicklingError(code)
        return NotImplemented


def load(cache: DiskCache, key: str) -> jax.stages.Compiled | None:
    if (entry := cache.get(key)) is None:
        return None
    code, arguments, results = pickle.loads(entry)
    return serialize_executable.deserialize_and_load(
        code, arguments, results, execution_devices=jax.local_devices()[:1]
    )


def compile_and_save(
    cache: DiskCache, key: str, lowered: jax.stages.Lowered
) -> jax.stages.Compiled | None:
    """None if the structure of its results cannot be stored."""
    try:
        pickle.dumps(lowered.out_tree)
    except _UNPICKLABLE:
        return None
    # XLA silently leaves out the kernels if it saves a program that it loaded.
    with cache.bypassed():
        program = lowered.compile()
    cache.put(key, pickle.dumps(serialize_executable.serialize(program)))
    return program
