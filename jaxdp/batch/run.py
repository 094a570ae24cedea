"""A sweep from start to end."""

import operator
import os

import jax
import numpy as np
import xarray as xr

from jaxdp.backend import check_memory
from jaxdp.batch.engine import Engine
from jaxdp.batch.job import Job, Recipe
from jaxdp.batch.layout import Layout
from jaxdp.batch.plan import Chunk, Plan, Statuses
from jaxdp.model import FIRST_INVALID, SolveError, Status
from jaxdp.model.names import defaults_of
lazy from jaxdp.batch.store import Store

#: How many failed variants an error explains.
_ROWS_NAMED = 5
#: What a sweep with a store keeps in memory for each variant.
_BYTES_A_STORED_VARIANT = 8


class Sweep:
    """A recipe, traced once for each group of the plan's variants."""

    def __init__(self, recipe: Recipe, plan: Plan) -> None:
        self.recipe, self.plan = recipe, plan
        self.jobs = {row: self._job_for(row) for row in plan.first_rows().tolist()}
        self._engine = Engine(Layout(plan, list(self.jobs.values())), self.jobs)

    def _job_for(self, row: int) -> Job:
        try:
            return Job(self.recipe, self.plan, row)
        except ValueError as error:
            if not self.plan.static:
                raise
            raise ValueError(f"{self.plan.describe(row)}: {error}") from error

    def results(
        self,
        store: str | os.PathLike[str] | None,
        shard: tuple[int, int] | None,
        progress: bool | None,
    ) -> tuple[xr.Dataset, Statuses]:
        """The results, and the flat statuses. The arguments are `sweep`'s."""
        index, count = map(operator.index, shard or (jax.process_index(), jax.process_count()))
        if not 0 <= index < count:
            raise ValueError(f"shard must be (i, n) with i from 0 to n - 1, not {shard}")
        block = self._engine.block_shape(count, stored=store is not None)
        if store is None:
            return self._in_memory(block, index, count, progress)

        what = f"a sweep of {self.plan.size:,} variants"
        check_memory(self.plan.size * _BYTES_A_STORED_VARIANT, what, "split it", on_host=True)
        opened = Store(store, self._engine, self.recipe, block)
        return opened.complete(slice(index, None, count), progress), opened.statuses

    def _in_memory(
        self, block: tuple[int, ...], shard: int, shards: int, progress: bool | None
    ) -> tuple[xr.Dataset, Statuses]:
        engine, layout, size = self._engine, self._engine.layout, self.plan.size
        what = f"the result of {size:,} variants"
        check_memory(size * layout.row_bytes, what, "pass a store, or keep less", on_host=True)
        arrays = layout.blank(size, filled=shards > 1)

        def work(chunk: Chunk, device: jax.Device) -> None:
            part = {name: array[chunk.start : chunk.stop] for name, array in arrays.items()}
            engine.solve(chunk.rows, device, into=part)

        engine.for_each(self.plan.chunks(block)[shard::shards], work, progress)
        return layout.dataset(arrays), arrays["status"]

    def _cause(self, row: int, status: Status) -> str:
        """As `cause_of`. A measure that gave NaN is run again untraced, in case it then raises."""
        build, _, measure, _ = self.recipe
        if status is Status.NAN_MEASURE and measure is not None:
            keywords = self.plan.keywords(self.plan.values_at(row))
            mdp = build(**keywords)
            try:
                measure(mdp, self.recipe.solution(mdp, keywords), defaults_of(build) | keywords)
            except (SolveError, ValueError, ArithmeticError) as error:
                return f"in measure, {error}"
        return cause_of(self.plan, row, status)

    def raise_on_failures(self, result: xr.Dataset, statuses: Statuses) -> None:
        """Raise a `SolveError` that holds `result` and explains the first failures, if any."""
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
