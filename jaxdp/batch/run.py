"""A sweep from start to end."""

import operator
import threading
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import xarray as xr

from jaxdp.backend.arrays import on_cpu
from jaxdp.backend.limits import check_memory
from jaxdp.batch import engine
from jaxdp.batch.job import Job, Recipe
from jaxdp.batch.layout import Layout
from jaxdp.batch.plan import Chunk, Plan
from jaxdp.batch.progress import progress_bar
from jaxdp.batch.verification import Contradiction, Verifier
from jaxdp.model.names import defaults_of
from jaxdp.model.status import FIRST_INVALID, SolveError, Status

if TYPE_CHECKING:
    from jaxdp.batch.store import Store

#: A stored chunk's share of the sweep and its size in bytes, at most.
_LEAST_CHUNKS = 32
_CHUNK_BYTES = 2**24
_ROWS_NAMED = 5


class Sweep:
    def __init__(self, recipe: Recipe, plan: Plan) -> None:
        self.recipe, self.plan = recipe, plan
        rows = plan.first_rows()
        groups = zip(plan.group_of(rows).tolist(), rows.tolist(), strict=True)
        self.jobs = {group: _job_for(recipe, plan, row) for group, row in groups}
        self.layout = Layout(plan, list(self.jobs.values()))
        self.devices = engine.worker_devices(self.jobs.values())
        self._runners: dict[tuple[Job, Any], engine.Runner] = {}
        self._compiling = threading.Lock()
        self._chunk_rows = plan.size

    def _runner(self, job: Job, device: Any) -> engine.Runner:
        with self._compiling:
            if (job, device) not in self._runners:
                width = engine.capacity(job, self._chunk_rows)
                self._runners[job, device] = engine.Runner(job, device, width)
            return self._runners[job, device]

    def _fill(self, arrays: dict[str, np.ndarray], rows: np.ndarray, device: Any) -> None:
        """Solve these rows of the plan into the arrays, in order from their first row."""
        groups = self.plan.group_of(rows)
        for group in np.unique(groups).tolist():
            job, members = self.jobs[group], np.flatnonzero(groups == group)
            columns = self.plan.traced_values(rows[members])
            for part, results in self._runner(job, device)(columns, len(members)):
                self.layout.place(arrays, members[part], job, results)

    def _block(self, shares: int, calls: int) -> tuple[int, ...]:
        """Chunks of at most so many calls, and at least `shares` chunks if there are the rows."""
        width = max(engine.capacity(job, self.plan.size) for job in self.jobs.values())
        most = max(_CHUNK_BYTES // self.layout.row_bytes, 1) if on_cpu() else width
        return self.plan.block_shape(min(calls * width, most, -(-self.plan.size // shares)))

    def _run(self, block: tuple[int, ...], numbers: Any, work: Any, progress: bool | None) -> None:
        self._chunk_rows = int(np.prod(block))
        chunks = (self.plan.chunk(number, block) for number in numbers)
        total = sum(chunk.stop - chunk.start for chunk in chunks)
        with progress_bar(total, progress) as advance:

            def counted(chunk: Chunk, device: Any) -> None:
                work(chunk, device)
                advance(chunk.stop - chunk.start)

            engine.run_all((self.plan.chunk(n, block) for n in numbers), counted, self.devices)

    def results(self, store: Any, shard: Any, progress: bool | None) -> tuple[xr.Dataset, Any]:
        """The results, and the flat statuses. The arguments are `sweep`'s."""
        index, count = map(operator.index, shard or (jax.process_index(), jax.process_count()))
        if not 0 <= index < count:
            raise ValueError(f"shard must be (i, n) with i from 0 to n - 1, not {shard}")
        if store is None:
            return self._in_memory((index, count), progress)
        return self._stored(store, (index, count), progress)

    def _in_memory(self, shard: tuple[int, int], progress: bool | None) -> tuple[xr.Dataset, Any]:
        check_memory(
            self.plan.size * self.layout.row_bytes,
            f"the result of {self.plan.size:,} variants",
            "pass a store, or keep less",
            on_host=True,
        )
        arrays = self.layout.blank(self.plan.size, filled=shard[1] > 1)

        def work(chunk: Chunk, device: Any) -> None:
            part = {name: array[chunk.start : chunk.stop] for name, array in arrays.items()}
            self._fill(part, np.arange(chunk.start, chunk.stop), device)

        # Shares on different machines must agree on the chunks, whatever their cores.
        block = self._block(2 * len(self.devices) if shard[1] == 1 else 4 * shard[1], calls=1)
        self._run(block, range(shard[0], self.plan.chunk_count(block), shard[1]), work, progress)
        return self.layout.dataset(arrays), arrays["status"]

    def _stored(
        self, path: Any, shard: tuple[int, int], progress: bool | None
    ) -> tuple[xr.Dataset, Any]:
        """Do only the chunks that the store lacks, or that are damaged or out of date."""
        from jaxdp.batch.store import Store

        check_memory(
            self.plan.size * 8, f"a sweep of {self.plan.size:,} variants", "split it", on_host=True
        )
        block = self._block(max(_LEAST_CHUNKS, 4 * shard[1]), calls=8)
        store = Store(path, self.layout, self.recipe, list(self.jobs.values()), block)
        verifier = Verifier(self.recipe, self.layout, self.jobs, self._runner, self._fill)
        self._take_stock(store, verifier, progress)
        store.repair_headers()

        def work(chunk: Chunk, device: Any) -> None:
            arrays = self.layout.blank(chunk.stop - chunk.start, filled=False)
            self._fill(arrays, np.arange(chunk.start, chunk.stop), device)
            store.write(chunk, arrays)

        share = [number for number in store.pending() if number % shard[1] == shard[0]]
        self._run(store.block, share, work, progress)
        # Other shards have been writing too.
        self._take_stock(store, verifier, progress)
        return store.open(), store.statuses

    def _take_stock(self, store: "Store", verifier: Verifier, progress: bool | None) -> None:
        """Accept each stored chunk that is intact and right for today's program. If any is
        wrong, refuse the store before anything is written."""
        unproved: list[int] = []
        confirmed: list[tuple[Chunk, dict[str, Any]]] = []

        def inspect(number: int, device: Any) -> None:
            chunk = self.plan.chunk(number, store.block)
            if (found := store.read(chunk)) and found.from_this_program:
                store.accept(chunk, found.arrays["status"])
            elif found:
                unproved.append(number)

        def verify(chunk: Chunk, device: Any) -> None:
            if not (found := store.read(chunk)):
                return
            try:
                if verifier.confirms(chunk, found.arrays, found.checksummed, device):
                    store.accept(chunk, found.arrays["status"])
                    confirmed.append((chunk, found.receipt))
            except Contradiction as error:
                raise store.refusal(str(error)) from None

        engine.run_all(store.pending(), inspect, self.devices)
        if unproved:
            verifier.trace()
            self._run(store.block, sorted(unproved), verify, progress)
        for chunk, receipt in confirmed:
            store.endorse(chunk, receipt)

    def _cause(self, row: int, status: Status) -> str:
        """As `cause_of`. A measure that gave NaN is run again untraced, in case it then raises."""
        if status is Status.NAN_MEASURE and self.recipe.measure is not None:
            keywords = self.plan.keywords(self.plan.values_at(row))
            mdp = self.plan.build(**keywords)
            try:
                self.recipe.measure(
                    mdp, self.recipe.solve(mdp), defaults_of(self.plan.build) | keywords
                )
            except (SolveError, ValueError, ArithmeticError) as error:
                return f"in measure, {error}"
        return cause_of(self.plan, row, status)

    def raise_on_failures(self, result: xr.Dataset, statuses: np.ndarray) -> None:
        failed = np.flatnonzero(statuses > 0)
        if not len(failed):
            return
        lines = [
            f"  {self.plan.describe(row)}: {self._cause(row, Status(statuses[row]))}"
            for row in failed[:_ROWS_NAMED].tolist()
        ]
        if len(failed) > _ROWS_NAMED:
            lines.append(f"  and {len(failed) - _ROWS_NAMED:,} more")
        raise SolveError(
            f"{len(failed):,} of {self.plan.size:,} variants failed; the others are in this "
            "error's .result, which strict=False returns:\n" + "\n".join(lines),
            Status(statuses[failed[0]]),
            result,
        )


def cause_of(plan: Plan, row: int, status: Status) -> str:
    """Why a variant failed. Bad input is built again untraced, which names what is wrong."""
    if status >= FIRST_INVALID:
        try:
            plan.build(**plan.keywords(plan.values_at(row)))
        except ValueError as error:
            return str(error)
    return status.advice


def _job_for(recipe: Recipe, plan: Plan, row: int) -> Job:
    try:
        return Job(recipe, plan, row)
    except ValueError as error:
        if not plan.static:
            raise
        raise ValueError(f"{plan.describe(row)}: {error}") from error
