"""Running jobs: a compilation for each device, and threads that keep every core busy."""

import functools
import math
import threading
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Device, lax
from jaxtyping import PyTree

from jaxdp.backend import sweep_sizes as sizes
from jaxdp.backend.compiler_options import options_for, scale_to_sweep
from jaxdp.backend.interruption import abandonably, run_all
from jaxdp.backend.limits import device_memory
from jaxdp.backend.program import Code, Program
from jaxdp.backend.shapes import Integer
from jaxdp.backend.tuning import Tuning, default_platform
from jaxdp.batch.job import Job, Traced
from jaxdp.batch.layout import Layout
from jaxdp.batch.plan import Arrays, Chunk, Rows
from jaxdp.batch.progress import progress_bar


class Engine:
    """Runs a sweep's jobs on every local device of the kind that is JAX's default.

    Make it in the caller's thread, since `jax.default_device` holds only there.
    """

    def __init__(self, layout: Layout, jobs: dict[int, Job]) -> None:
        self.layout, self.plan, self.jobs = layout, layout.plan, jobs
        self.platform, self._tuning, self._memory = default_platform(), Tuning.of(), device_memory()
        devices = jax.local_devices(backend=self.platform)
        largest = max(map(_working_bytes, jobs.values()))
        count = sizes.thread_count(self._tuning, len(devices), largest, self._memory)
        #: A device for each thread.
        self.devices = [devices[thread % len(devices)] for thread in range(count)]
        self._runners: dict[tuple[Job, Device], Runner] = {}
        self._compiling = threading.Lock()
        self._chunk_size = self.plan.size

    def block_shape(self, shards: int, *, stored: bool) -> tuple[int, ...]:
        """The shape that suits this sweep's chunks, along its own dimensions."""
        width = max(self._width(job, self.plan.size) for job in self.jobs.values())
        share = math.ceil(self.plan.size / sizes.least_chunks(len(self.devices), shards, stored))
        most = sizes.largest_chunk(self._tuning, width, self.layout.row_bytes, stored)
        return self.plan.block_shape(min(share, most))

    def for_each(
        self, chunks: list[Chunk], work: Callable[[Chunk, Device], None], progress: bool | None
    ) -> None:
        """Share the chunks among the threads, as `run_all` does, and count them on a bar."""
        self._chunk_size = max((chunk.size for chunk in chunks), default=1)
        with progress_bar(sum(chunk.size for chunk in chunks), progress) as advance:

            def counted(chunk: Chunk, device: Device) -> None:
                work(chunk, device)
                advance(chunk.size)

            run_all(chunks, counted, self.devices)

    def solve(self, rows: Rows, device: Device) -> Arrays:
        """The results for these rows of the plan."""
        return self.fill(self.layout.blank(len(rows), filled=False), rows, device, self.jobs, {})

    def fill(
        self, arrays: Arrays, rows: Rows, device: Device, jobs: dict[int, Job], stored: Arrays
    ) -> Arrays:
        """Run each row's job into `arrays`. A job may take `stored` results among its inputs."""
        groups = self.plan.group_of(rows)
        for group in np.unique(groups).tolist():
            job, members = jobs[group], np.flatnonzero(groups == group)
            inputs = self.plan.traced_values(rows[members])
            for name in stored.keys() & job.inputs.keys():
                inputs[name] = self.layout.extract(stored, name, members, job)
            runner = abandonably(self._runner, job, device)
            for part, results in runner(inputs, len(members)):
                self.layout.place(arrays, members[part], job, results)
        return arrays

    def _runner(self, job: Job, device: Device) -> "Runner":
        with self._compiling:
            if (job, device) not in self._runners:
                width = self._width(job, self._chunk_size)
                self._runners[job, device] = Runner(job, device, width, self._tuning)
            return self._runners[job, device]

    def _width(self, job: Job, variants: int) -> int:
        needs = job.pairs, _bytes([job.inputs, job.results]), _working_bytes(job)
        return sizes.call_width(self._tuning, variants, *needs, self._memory)


def _bytes(tree: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _working_bytes(job: Job) -> int:
    """About the memory that one variant needs while it is solved."""
    equations = job.program.code.jaxpr.eqns
    largest = max((_bytes([out.aval for out in eqn.outvars]) for eqn in equations), default=0)
    return sizes.LIVE_ARRAYS * largest + _bytes(job.results)


class Runner:
    """A job compiled for one device, which takes `width` variants in a call."""

    def __init__(self, job: Job, device: Device, width: int, tuning: Tuning) -> None:
        self._inputs, self._width, code = job.inputs, width, job.program.code
        self._constants = jax.device_put(job.program.constants, device)
        types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._constants)
        self._call = _compile(code, types, width, device, tuning, job.pairs)

    def __call__(self, inputs: Arrays, count: int) -> Iterator[tuple[slice, Arrays]]:
        """The results for `count` rows of inputs, a call's worth at a time."""
        for start in range(0, count, self._width):
            size = min(self._width, count - start)
            part = slice(start, start + size)
            # A short call is padded with its last variant.
            rows = part if size == self._width else start + np.arange(self._width).clip(0, size - 1)
            given = {key: np.asarray(inputs[key][rows], x.dtype) for key, x in self._inputs.items()}
            results = abandonably(self._solve, given, size)
            yield part, {name: array[:size] for name, array in results.items()}

    def _solve(self, inputs: Arrays, count: int) -> Arrays:
        return jax.device_get(self._call(self._constants, inputs, np.int32(count)))


@functools.lru_cache(maxsize=64)
def _compile(
    code: Code, constants: PyTree, width: int, device: Device, tuning: Tuning, pairs: int
) -> jax.stages.Compiled:
    """The code for `width` variants: all in lockstep, or the first `count` one by one."""

    def run(constants: PyTree, inputs: Traced, count: Integer) -> Traced:
        program = Program(constants, code)
        if tuning.lockstep:
            return jax.vmap(program, axis_size=width)(inputs)

        def one(row: Integer, results: Traced) -> Traced:
            result = program(jax.tree.map(lambda column: column[row], inputs))
            return jax.tree.map(
                lambda x, y: lax.dynamic_update_index_in_dim(x, y, row, 0), results, result
            )

        blank = jax.tree.map(lambda x: jnp.zeros((width, *x.shape), x.dtype), code.outputs)
        return lax.fori_loop(jnp.int32(0), count, one, blank)

    (types,) = code.inputs.unflatten([x.aval for x in code.jaxpr.invars[len(constants) :]])
    inputs = {key: jax.ShapeDtypeStruct((width, *x.shape), x.dtype) for key, x in types.items()}
    sharding = jax.device_put(np.int32(0), device).sharding
    jitted = jax.jit(run, in_shardings=sharding, out_shardings=sharding)
    lowered = jitted.lower(list(constants), inputs, np.int32(0))
    return lowered.compile(options_for(scale_to_sweep(tuning, pairs)))
