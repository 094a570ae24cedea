"""Running jobs: compilation for each device, and threads that keep every core busy."""

import functools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend.arrays import on_cpu
from jaxdp.backend.interruption import abandonably, interruptibly, raise_if_interrupted, run_threads
from jaxdp.backend.limits import device_memory
from jaxdp.backend.machine import core_count
from jaxdp.backend.program import Code, Program
from jaxdp.batch.job import Job

T = TypeVar("T")

#: Below this many pairs, splitting one operation over threads costs more than it gains.
SMALL_MODEL = 200_000
_SMALL_MODEL_OPTIONS: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_WIDEST = 16_384


def _power_of_two(limit: float) -> int:
    """The largest that is at most `limit`, and at least 1."""
    return 1 << max(int(limit).bit_length() - 1, 0)


def _size(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def footprint(job: Job) -> int:
    """About the bytes that one variant needs while it is solved."""
    equations = job.program.code.jaxpr.eqns
    largest = max((_size([out.aval for out in eqn.outvars]) for eqn in equations), default=0)
    return 4 * largest + _size(job.results)


def capacity(job: Job, variants: int) -> int:
    """How many variants one call takes."""
    if on_cpu():
        # Some tens of milliseconds of work. It does not depend on the sweep's length, so
        # neither does the program.
        return _power_of_two(min(1024, 2e6 / job.pairs, 8e6 / _size([job.inputs, job.results])))
    fits = device_memory() / 4 / footprint(job)
    return _power_of_two(min(_WIDEST, fits, max(2 * variants - 1, 256)))


@functools.lru_cache(maxsize=64)
def _compile(code: Code, shapes: Any, device: Any, small: bool, vectorised: bool) -> Any:
    def run(constants: list[Any], inputs: dict[str, Any], count: Any, rows: Any) -> Any:
        program = Program(constants, code)
        if vectorised:
            return jax.vmap(program, axis_size=len(rows))(inputs)

        def one(row: Any, results: Any) -> Any:
            result = program(jax.tree.map(lambda column: column[row], inputs))
            return jax.tree.map(
                lambda x, y: lax.dynamic_update_index_in_dim(x, y, row, 0), results, result
            )

        outputs = [jnp.zeros((len(rows), *x.aval.shape), x.aval.dtype) for x in code.jaxpr.outvars]
        return lax.fori_loop(jnp.int32(0), count, one, jax.tree.unflatten(code.outputs, outputs))

    sharding = jax.device_put(np.int32(0), device).sharding
    structure, leaves = shapes
    examples = [jax.ShapeDtypeStruct(*leaf, sharding=sharding) for leaf in leaves]
    lowered = jax.jit(run, out_shardings=sharding).lower(*jax.tree.unflatten(structure, examples))
    return lowered.compile(_SMALL_MODEL_OPTIONS if small else None)


class Runner:
    """A job on one device. A CPU takes the variants one by one, which measures fastest there,
    and any other device takes a whole call's at once, by `vmap`."""

    def __init__(self, job: Job, device: Any, width: int) -> None:
        self._job, self._width = job, width
        self._constants = jax.device_put(job.program.constants, device)
        columns = {key: np.zeros((1, *x.shape), x.dtype) for key, x in job.inputs.items()}
        leaves, structure = jax.tree.flatten(self._arguments(columns, 1))
        shapes = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        small = on_cpu() and job.pairs < SMALL_MODEL
        self._call = interruptibly(_compile, job.program.code, shapes, device, small, not on_cpu())

    def _arguments(self, columns: dict[str, np.ndarray], count: int) -> tuple[Any, ...]:
        rows = np.minimum(np.arange(self._width, dtype=np.int32), count - 1)
        padded = columns if count == self._width else {key: x[rows] for key, x in columns.items()}
        inputs = {key: np.asarray(padded[key], x.dtype) for key, x in self._job.inputs.items()}
        return self._constants, inputs, np.int32(count), rows

    def _solve(self, arguments: tuple[Any, ...]) -> dict[str, np.ndarray]:
        return jax.device_get(self._call(*arguments))

    def __call__(self, columns: dict[str, np.ndarray], count: int) -> Iterable[tuple[slice, Any]]:
        """The results for `count` rows of traced parameters, a call's worth at a time."""
        for start in range(0, count, self._width):
            size = min(self._width, count - start)
            part = {key: column[start : start + size] for key, column in columns.items()}
            results = abandonably(self._solve, self._arguments(part, size))
            yield slice(start, start + size), {name: x[:size] for name, x in results.items()}


def worker_devices(jobs: Iterable[Job]) -> list[Any]:
    """A device for each thread: every core on a CPU, and two threads for each accelerator, so
    that one's transfers overlap the other's work."""
    devices = jax.local_devices()
    count = max(core_count(), len(devices)) if on_cpu() else 2 * len(devices)
    if on_cpu():
        count = max(min(count, device_memory() // (2 * max(map(footprint, jobs)))), 1)
    return [devices[thread % len(devices)] for thread in range(count)]


def run_all(tasks: Iterable[T], work: Callable[[T, Any], None], devices: list[Any]) -> None:
    """Call `work(task, device)` for every task. After an error, the tasks that have begun are
    finished and no other begins. Ctrl-C also ends those that wait for a `Runner`; a task that
    has its results still stores them."""
    queue, lock, stop = iter(tasks), threading.Lock(), threading.Event()

    def worker(device: Any) -> None:
        try:
            while not stop.is_set():
                raise_if_interrupted()
                with lock:
                    task = next(queue, None)
                if task is None:
                    return
                work(task, device)
        finally:
            stop.set()

    run_threads(functools.partial(worker, device) for device in devices)
