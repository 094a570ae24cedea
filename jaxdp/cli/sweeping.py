"""`jaxdp sweep`."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxdp import Status
from jaxdp.batch.job import RESERVED, Recipe
from jaxdp.batch.layout import plain_labels
from jaxdp.batch.plan import Plan
from jaxdp.batch.run import Sweep, cause_of
from jaxdp.cli.catalogue import Problem
from jaxdp.cli.figures import Figures
from jaxdp.cli.pictures import save_picture
from jaxdp.cli.report import aligned, in_one_line
from jaxdp.cli.settings import Solver
from jaxdp.io import read_scenarios
from jaxdp.io.sheets import check_rows, write_csv, write_table
from jaxdp.models.arrays import working_dtype
from jaxdp.models.fingerprint import digest_of

#: A table of this many rows keeps its finished chunks on disk until it is written.
_RESUMABLE = 1000
#: Building a failed scenario again names its fault; later ones get their status's advice.
_EXPLAINED = 1000
_PRINTED = 40


def read_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if match is None or int(match[1]) >= int(match[2]):
        raise ValueError(f"--shard takes I/N with I from 0 to N - 1, such as 0/8, not {text!r}")
    return int(match[1]), int(match[2])


def run_sweep(
    problem: Problem,
    fixed: dict[str, Any],
    solver: Solver,
    *,
    grid: dict[str, Any],
    scenarios: Path | None,
    static: list[str],
    baseline: Path | None,
    start: str | None,
    out: Path | None,
    picture: Path | None,
    store: Path | None,
    shard: tuple[int, int] | None,
) -> bool:
    """Returns whether no scenario failed."""
    if not grid and scenarios is None:
        raise ValueError("give --grid NAME=VALUES or --scenarios FILE")
    to_zarr = out is not None and out.suffix.lower() == ".zarr"
    if to_zarr and store:
        raise ValueError("--out is a Zarr store already, so leave out --store")
    if shard and not (to_zarr or store):
        raise ValueError("shards share a store: give --out FILE.zarr, or --store")
    frame = None if scenarios is None else read_scenarios(scenarios, problem.build)
    plan = Plan(problem.build, grid, frame, fixed, static)
    if out:
        check_rows(out, plan.size)
    figures = Figures(problem, solver, plan, start, baseline)
    scratch = None
    if out and not (to_zarr or store) and plan.size >= _RESUMABLE:
        files = [path for path in (scenarios, baseline, *problem.sources) if path]
        request = digest_of(
            repr((fixed, solver, start, working_dtype().name, list(grid))),
            *(np.fromfile(path, np.uint8) for path in files),
            *(x if isinstance(x, np.ndarray) else repr(x) for x in grid.values()),
        )
        scratch = out.with_name(f"{out.name}.{request[:8]}.unfinished")

    recipe = Recipe(problem.build, solver, figures, ("value", "action") if to_zarr else ())
    results, statuses = Sweep(recipe, plan).results(
        out if to_zarr else store or scratch, shard, None
    )
    if waiting := int((statuses == Status.NOT_RUN).sum()):
        print(f"This shard is done; scenarios left for the others: {waiting:,}.", file=sys.stderr)
        return not (statuses > 0).any()

    names = [str(name) for name in results if name not in RESERVED or name == "gain"]
    names.sort(
        key=lambda name: (name not in ("reward", "start_value"), name == "baseline_loss", name)
    )
    table = _table(plan, results, names)
    if out is None:
        _print(table)
    elif not to_zarr:
        write_table(out, table)
    if picture:
        keys = [column.key for column in plan.columns]
        shown = [name for name in names if name != "gain"]
        save_picture(picture, lambda plot: plot.sweep(pd.DataFrame(table), shown, keys))
    if scratch:
        shutil.rmtree(scratch)

    failed = np.flatnonzero(statuses > 0)
    if len(failed):
        first = f"{plan.describe(int(failed[0]))}: {table['cause'][failed[0]]}"
        print(
            f"{len(failed):,} of {plan.size:,} scenarios failed; the first is {first}",
            file=sys.stderr,
        )
    elif out:
        print(f"Solved {plan.size:,} scenarios into {out}", file=sys.stderr)
    return not len(failed)


def _table(plan: Plan, results: Any, names: list[str]) -> dict[str, list[Any]]:
    places = np.unravel_index(np.arange(plan.size), plan.shape)
    statuses = results["status"].to_numpy().ravel()
    table: dict[str, list[Any]] = {}
    if plan.index is not None and plan.index.name == "name":
        table["name"] = plan.index.to_numpy()[places[0]].tolist()
    for column in plan.columns:
        values = column.values
        listed = values if values.ndim == 1 and values.dtype != object else plain_labels(values)
        table[column.key] = listed[places[column.axis]].tolist()
    words = {status.value: status.name.lower() for status in Status}
    table["status"] = [words[status] for status in statuses.tolist()]
    table |= {name: results[name].to_numpy().ravel().tolist() for name in ["error_bound", *names]}

    table["cause"] = [""] * plan.size
    for count, row in enumerate(np.flatnonzero(statuses).tolist()):
        status = Status(statuses[row])
        cause = cause_of(plan, row, status) if count < _EXPLAINED else status.advice
        if status is Status.NAN_MEASURE and np.isnan(table[names[0]][row]):
            cause = "the long run needs a --start that is one of this scenario's states"
        elif (
            status is Status.NAN_MEASURE
            and "baseline_loss" in table
            and np.isnan(table["baseline_loss"][row])
        ):
            cause = "the baseline does not fit this scenario's states and actions, or never ends"
        table["cause"][row] = in_one_line(cause)
    return table


def _print(table: dict[str, list[Any]]) -> None:
    """All of it as CSV, unless it is short and for a terminal."""
    if sys.stdout.isatty() and len(table["status"]) <= _PRINTED:
        print(aligned([list(table), *zip(*table.values(), strict=True)]))
    else:
        write_csv(sys.stdout, table)
