"""A job, compiled for one device."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Device, lax
from jax.extend import core
from jaxtyping import PyTree

from jaxdp.backend.compiler_options import options_for, scale_to_build, scale_to_sweep
from jaxdp.backend.hoisting import split
from jaxdp.backend.interruption import abandonably, start_thread
from jaxdp.backend.program import Code
from jaxdp.backend.shapes import AnyArray, Integer
from jaxdp.backend.tuning import Tuning
from jaxdp.batch.job import AGAIN, Job, Traced
from jaxdp.batch.plan import Arrays

#: The next row, the results so far, and what the last variant left.
type _Carry = tuple[Integer, Traced, PyTree]


class Runner:
    """It takes `width` variants in a call. What they all share is computed here, once."""

    def __init__(self, job: Job, device: Device, width: int, tuning: Tuning) -> None:
        self._inputs, self._width = job.inputs, width
        constants = jax.device_put(job.program.constants, device)
        types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in constants)
        parts = _compile(job.program.code, types, width, device, tuning, job.pairs)
        computed, self._each = parts.once(constants), parts.each
        self._shared = [constants[place] for place in parts.reads] + computed
        self.shared_bytes = sum(array.nbytes for array in computed)
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), job.memory)
        self._no_memory = jax.device_put(blank, device)

    def __call__(self, inputs: Arrays, count: int) -> Iterator[tuple[slice, Arrays]]:
        """The results for `count` rows of inputs, a call's worth at a time."""
        memory = self._no_memory
        for start in range(0, count, self._width):
            size = min(self._width, count - start)
            part = slice(start, start + size)
            # A short call is padded with its last variant.
            rows = part if size == self._width else start + np.arange(self._width).clip(0, size - 1)
            given = {key: np.asarray(inputs[key][rows], x.dtype) for key, x in self._inputs.items()}
            results, memory = abandonably(self._solve, given, memory, size)
            yield part, {name: array[:size] for name, array in results.items()}

    def _solve(self, inputs: Arrays, memory: PyTree, count: int) -> tuple[Arrays, PyTree]:
        results, memory = self._each(self._shared, inputs, memory, np.int32(count))
        return jax.device_get(results), memory


class _Compiled(NamedTuple):
    """The parts of a `Split`."""

    once: jax.stages.Compiled
    each: jax.stages.Compiled
    reads: list[int]


@functools.lru_cache(maxsize=64)
def _compile(
    code: Code, constants: PyTree, width: int, device: Device, tuning: Tuning, pairs: int
) -> _Compiled:
    """The code for `width` variants: all in lockstep, or the first `count` one by one."""
    parts, structure = split(code.jaxpr, len(constants)), jax.tree.structure(code.outputs)

    def once(constants: list[AnyArray]) -> list[AnyArray]:
        return core.jaxpr_as_fun(parts.once)(*constants)

    def run(
        shared: list[AnyArray], inputs: Traced, memory: PyTree, count: Integer
    ) -> tuple[Traced, PyTree]:
        def variant(*arguments: PyTree) -> tuple[Traced, PyTree]:
            flat = core.jaxpr_as_fun(parts.each)(*shared, *jax.tree.leaves(arguments))
            return jax.tree.unflatten(structure, flat)

        if tuning.lockstep:
            return jax.vmap(variant, axis_size=width)(inputs, memory)

        def one(carry: _Carry) -> _Carry:
            row, results, memory = carry
            found, memory = variant(jax.tree.map(lambda column: column[row], inputs), memory)
            is_done = jnp.logical_not(found.pop(AGAIN, False))
            results = jax.tree.map(
                lambda x, y: lax.dynamic_update_index_in_dim(x, y, row, 0), results, found
            )
            return row + is_done, results, memory

        kept = {name: x for name, x in code.outputs[0].items() if name != AGAIN}
        blank = jax.tree.map(lambda x: jnp.zeros((width, *x.shape), x.dtype), kept)
        start = jnp.int32(0), blank, memory
        return lax.while_loop(lambda carry: carry[0] < count, one, start)[1:]

    def lowered(function: PyTree, *types: PyTree) -> jax.stages.Lowered:
        sharding = jax.device_put(np.int32(0), device).sharding
        return jax.jit(function, in_shardings=sharding, out_shardings=sharding).lower(*types)

    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in parts.each.in_avals]
    count = len(types) - code.inputs.num_leaves
    inputs, memory = code.inputs.unflatten(types[count:])
    inputs = {key: jax.ShapeDtypeStruct((width, *x.shape), x.dtype) for key, x in inputs.items()}
    each = lowered(run, types[:count], inputs, memory, np.int32(0))
    # Most of this compilation is of one kernel, on one core.
    compiling = start_thread(each.compile, options_for(scale_to_sweep(tuning, pairs)))
    scale = scale_to_build(tuning, parts.size_of_once)
    first = lowered(once, list(constants)).compile(options_for(scale))
    return _Compiled(first, compiling.result(), parts.reads)
