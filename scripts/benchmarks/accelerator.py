"""A GPU against its targets, and against the CPU beside it. It needs no peer."""

import os
from collections.abc import Iterator

from scripts.benchmarks import sweeps
from scripts.benchmarks.timing import Row, case, peak, rows_of, timed

VARIANTS, RATE = 2**19, 500_000


@case("accelerator-sweep")
def sweep_rate() -> Iterator[Row]:
    numbers = sweeps.random_numbers(VARIANTS)
    solving, cold, results = timed(lambda: sweeps.sweep(numbers))
    assert results.error_bound.max() <= 1e-6
    row = Row(f"Car-rental `sweep`, {VARIANTS:,} variants, 0.9", solving, cold, None, peak())
    yield row._replace(peer=f"{RATE:,} a second", against=VARIANTS / RATE, at_least=1)


@case("accelerator-fleet", "fleet-1000")
@case("accelerator-grid", "grid-1000")
@case("accelerator-sparse", "sparse-1m")
def against_the_cpu(name: str) -> Iterator[Row]:
    alone = os.environ | {"BENCHMARK_PEERS": ""}
    rows = list(rows_of(name, alone))
    for row, on_cpu in zip(rows, rows_of(name, alone | {"JAX_PLATFORMS": "cpu"}), strict=True):
        yield row._replace(peer="the CPU", against=on_cpu.warm, at_least=20, memory_limit=None)
