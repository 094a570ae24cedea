"""Running jobs on threads that keep every core and device busy."""

import math
import threading
from collections.abc import Callable

import jax
import numpy as np
from jax import Device
from jaxtyping import PyTree

from jaxdp.backend import sweep_sizes as sizes
from jaxdp.backend.interruption import abandonably, run_all
from jaxdp.backend.limits import device_memory
from jaxdp.backend.tuning import Tuning, default_platform
from jaxdp.batch.job import Job
from jaxdp.batch.layout import Layout
from jaxdp.batch.neighbours import Runs
from jaxdp.batch.plan import Arrays, Chunk, Rows
from jaxdp.batch.progress import progress_bar
from jaxdp.batch.runner import Runner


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
        self._runs, self._walking = _runs_of(layout, jobs, self._tuning)
        self._runners: dict[tuple[Job, Device], Runner] = {}
        self._compiling = threading.Lock()
        self._chunk_size = self.plan.size

    def block_shape(self, shards: int, *, stored: bool) -> tuple[int, ...]:
        """The shape that suits this sweep's chunks, along its own dimensions."""
        width = max(self._width(job, self.plan.size) for job in self.jobs.values())
        share = math.ceil(self.plan.size / sizes.least_chunks(len(self.devices), shards, stored))
        most = sizes.largest_chunk(self._tuning, width, self.layout.row_bytes, stored)
        return (self._runs or self.plan).block_shape(min(share, most))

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

    def solve(self, rows: Rows, device: Device, into: Arrays | None = None) -> Arrays:
        """The results for these rows of the plan."""
        arrays = into or self.layout.blank(len(rows), filled=False)
        if self._runs is None:
            return self.fill(arrays, rows, device, self.jobs, {})
        walk = self._runs.walk_to(rows)
        if len(walk) == len(rows):
            return self.fill(arrays, rows, device, self._walking, {}, np.searchsorted(rows, walk))
        whole_runs = np.sort(walk)
        for name, array in self.solve(whole_runs, device).items():
            arrays[name][:] = array[np.searchsorted(whole_runs, rows)]
        return arrays

    def fill(
        self,
        arrays: Arrays,
        rows: Rows,
        device: Device,
        jobs: dict[int, Job],
        stored: Arrays,
        order: Rows | None = None,
    ) -> Arrays:
        """Run each row's job into `arrays`, in this `order` of their places. A job may take
        `stored` results among its inputs."""
        order = np.arange(len(rows)) if order is None else order
        groups = self.plan.group_of(rows[order])
        for group in np.unique(groups).tolist():
            job, members = jobs[group], order[groups == group]
            inputs = self.plan.traced_values(rows[members])
            if self._runs is not None:
                inputs |= self._runs.inputs(rows[members])
            for name in stored.keys() & job.inputs.keys():
                inputs[name] = self.layout.extract(stored, name, members, job)
            runner = abandonably(self._runner, job, device)
            for part, results in runner(inputs, len(members)):
                self.layout.place(arrays, members[part], job, results)
        return arrays

    def _runner(self, job: Job, device: Device) -> Runner:
        """Those that were made longest ago are dropped, if what they share takes much memory."""
        with self._compiling:
            runners, room = self._runners, sizes.SHARED_MEMORY_SHARE * self._memory
            if (job, device) not in runners:
                while sum(runner.shared_bytes for runner in runners.values()) > room:
                    del runners[next(iter(runners))]
                width = self._width(job, self._chunk_size)
                runners[job, device] = Runner(job, device, width, self._tuning)
            return runners[job, device]

    def _width(self, job: Job, variants: int) -> int:
        needs = job.pairs, _bytes([job.inputs, job.results]), _working_bytes(job)
        return sizes.call_width(self._tuning, variants, *needs, self._memory)


def _runs_of(
    layout: Layout, jobs: dict[int, Job], tuning: Tuning
) -> tuple[Runs | None, dict[int, Job]]:
    """The runs in which variants start from their neighbours, if they can; and the jobs that do."""
    if not all(job.may_start_warm for job in jobs.values()):
        return None, {}
    runs = Runs.of(layout.plan, tuning, layout.row_bytes)
    return runs, {group: runs.job_for(job) for group, job in jobs.items()} if runs else {}


def _bytes(tree: PyTree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _working_bytes(job: Job) -> int:
    """About the memory that one variant needs while it is solved."""
    equations = job.program.code.jaxpr.eqns
    largest = max((_bytes([out.aval for out in eqn.outvars]) for eqn in equations), default=0)
    return sizes.LIVE_ARRAYS * largest + _bytes(job.results)
