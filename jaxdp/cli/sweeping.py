"""`jaxdp sweep`."""

import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Exit, Option

from jaxdp import Status, io
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.fingerprint import digest_of
from jaxdp.cli import outputs
from jaxdp.cli.baseline import BaselineFile, check_baseline
from jaxdp.cli.describing import section
from jaxdp.cli.question import Question
from jaxdp.cli.settings import Points, read_ranges, read_shard
from jaxdp.cli.wording import FAILED, note
from jaxdp.io.sheets import check_rows
lazy from jaxdp.batch.job import Recipe
lazy from jaxdp.batch.plan import Plan
lazy from jaxdp.batch.run import Sweep
lazy from jaxdp.cli.figures import Figures
lazy from jaxdp.cli.sweep_table import column_meanings, draw, result_columns, whole_table

#: A table of this many rows keeps its finished chunks on disk until it is written.
_RESUMABLE = 1000


def sweep(
    question: Question,
    grid: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUES", help="start:stop:count, or a list; repeatable."),
    ] = None,
    scenarios: Annotated[
        Path | None, Option(help="A row for each scenario: .csv, .tsv or .xlsx.")
    ] = None,
    static: Annotated[
        list[str] | None, Option(metavar="NAME", help="A size of your own function; repeatable.")
    ] = None,
    baseline: BaselineFile = None,
    out: Annotated[
        Path | None, Option(help=".csv, .tsv, .xlsx or .zarr; by default, print.")
    ] = None,
    picture: outputs.PictureFile = None,
    store: Annotated[Path | None, Option(help="Keep finished chunks in this Zarr store.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do share I of N, from 0.")] = None,
) -> None:
    """Solve a model for many parameter values, and write a row for each."""
    axes, share = read_ranges(grid or [], question.build), read_shard(shard)
    if not grid and scenarios is None:
        raise ValueError("give --grid NAME=VALUES or --scenarios FILE")
    to_zarr = out is not None and out.suffix.lower() == ".zarr"
    if to_zarr and store:
        raise ValueError("--out is a Zarr store already, so leave out --store")
    if shard and not (to_zarr or store):
        raise ValueError("shards share a store: give --out FILE.zarr, or --store")
    build, files, frame = question.build, question.files, None
    inputs = [scenarios, baseline, *question.sources]
    if scenarios is not None:
        frame = io.read_scenarios(scenarios, build, sheet=files.sheet, encoding=files.encoding)
        inputs += frame.attrs["sources"]
    outputs.check_outputs(out, picture, *inputs, allow_zarr=True)
    plan = Plan(build, axes, frame, question.fixed, static or [])
    question.check_free([column.key for column in plan.columns])
    check_baseline(question.solver, baseline)
    if out:
        check_rows(out, plan.size)
    scratch = None
    if out and not (to_zarr or store) and plan.size >= _RESUMABLE:
        scratch = _scratch_store(out, question, axes, inputs)

    figures = Figures(question, plan, baseline)
    sweep = Sweep(Recipe(build, question.solver, figures, ("value", "action") * to_zarr), plan)
    results, statuses = sweep.results(out if to_zarr else store or scratch, share, None)
    if waiting := int((statuses == Status.NOT_RUN).sum()):
        note(f"This shard is done; scenarios left for the others: {waiting:,}.")
        raise Exit(FAILED if (statuses > 0).any() else 0)

    legend = question.legend("gain" in results, figures.has_durations)
    found = result_columns(sweep, results, legend)
    table = whole_table(plan, results, found, {} if frame is None else frame.attrs["carried"])
    meanings = column_meanings(found, legend, section(build, "Metrics"), figures.loss_is_worst)
    if len(set(table.get("discount", ()))) > 1 and not legend.average:
        meanings["start_value"] += ", among rows with the same discount"
    if np.isinf(results["start_value"]).any():
        meanings["start_value"] += f"; {legend.dead_end}"
    start = figures.describe_start(list(sweep.jobs.values()))
    outputs.give_table(question, out, table, meanings, start, [x.key for x in plan.columns])
    if picture:
        draw(picture, plan, table, found)
    if scratch:
        shutil.rmtree(scratch)

    failed = np.flatnonzero(statuses > 0)
    if len(failed):
        first = f"{plan.describe(int(failed[0]))}: {table['cause'][failed[0]]}"
        note(f"{len(failed):,} of {plan.size:,} scenarios failed; the first is {first}")
        raise Exit(FAILED)
    if out:
        note(f"Solved {plan.size:,} scenarios into {out}")


def _scratch_store(
    out: Path, question: Question, grid: dict[str, Points], inputs: list[Path | None]
) -> Path:
    """A name beside `out` that the same command finds again."""
    request = digest_of(
        repr((question.files.reward, question.files.minimize)),
        repr([variation.texts for variation in question.variations]),
        repr((question.fixed, question.solver, question.start, working_dtype().name, list(grid))),
        *(np.fromfile(path, np.uint8) for path in inputs if path),
        *(x if isinstance(x, np.ndarray) else repr(x) for x in grid.values()),
    )
    return out.with_name(f"{out.name}.{request[:8]}.unfinished")
