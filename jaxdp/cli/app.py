"""The commands, their options, and one-line errors."""

import atexit
import contextlib
import gc
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option

from jaxdp import MDP, Solution, SolveError
from jaxdp.backend.disk_cache import enable_cache
from jaxdp.backend.interruption import interruptibly
from jaxdp.backend.machine import fit_thread_pools_to_quota
from jaxdp.backend.shutdown import flush_open_files
from jaxdp.cli import settings
from jaxdp.cli.catalogue import BUILT_IN, FileOptions, Problem, find_problem
from jaxdp.cli.pictures import PICTURE_SUFFIXES
from jaxdp.cli.report import in_one_line
from jaxdp.cli.solving import run_solve
from jaxdp.io.sheets import TABLE_SUFFIXES, check_output
from jaxdp.models.names import defaults_of

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Solve Markov decision processes exactly, with a true error bound.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_PROBLEMS = f"{', '.join(BUILT_IN)}, gridworld, FILE.py:FUNCTION, or a table of transitions."
ProblemName = Annotated[str, Argument(metavar="PROBLEM", help=_PROBLEMS, show_default=False)]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Fix a parameter; repeatable.")
]
Discount = Annotated[float | None, Option(help="The same as --set discount=...")]
Cells = Annotated[Path | None, Option(help="The map of the problem gridworld.")]
Method = Annotated[str, Option(help=f"{', '.join(settings.METHODS)}.")]
Tol = Annotated[float | None, Option(help="The error bound to reach; by default 1e-6.")]
Temperature = Annotated[float | None, Option(help="Regularise by entropy: logit choice.")]
Horizon = Annotated[int | None, Option(min=1, help="Solve for this many steps.")]
Average = Annotated[bool, Option("--average", help="Maximise the long-run reward a step.")]
Start = Annotated[
    str | None, Option(metavar="STATE", help="The first state's labels, as in 10,10.")
]
Picture = Annotated[Path | None, Option("--plot", help="Draw to a .png, .svg, .pdf or .jpg file.")]
Float32 = Annotated[bool, Option("--float32", help="Compute in single precision.")]


@contextlib.contextmanager
def _running(float32: bool) -> Iterator[None]:
    """Set the precision, and turn what users can put right into one line and an exit status."""

    def stop(message: Any, status: int) -> typer.Exit:
        print(f"jaxdp: {in_one_line(message)}", file=sys.stderr)
        return typer.Exit(status)

    try:
        with jax.enable_x64(not float32):
            yield
    except SolveError as error:
        raise stop(error, FAILED) from None
    except ValueError as error:
        raise stop(error, BAD_INPUT) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        raise stop(f"{error.strerror or error}{place}", BAD_INPUT) from None
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise stop("out of memory; use a smaller model, or fewer scenarios", FAILED) from None
    except KeyboardInterrupt:
        raise stop(
            "interrupted; a sweep with a store resumes when it is run again", INTERRUPTED
        ) from None


class _InterruptibleSolver(settings.Solver):
    """Ctrl-C ends it even while it compiles."""

    def __call__(self, mdp: MDP) -> Solution:
        return interruptibly(super().__call__, mdp)


def _read_problem(
    name: str, cells: Path | None, texts: list[str] | None, discount: float | None
) -> tuple[Problem, dict[str, Any]]:
    problem = find_problem(name, FileOptions(cells))
    texts = [*(texts or []), *([] if discount is None else [f"discount={discount}"])]
    return problem, settings.read_settings(texts, problem.build)


def _check_outputs(
    inputs: list[Path | None], out: Path | None, picture: Path | None, *more: str
) -> None:
    for path, suffixes in ((out, (*TABLE_SUFFIXES, *more)), (picture, PICTURE_SUFFIXES)):
        if path is not None:
            check_output(path, suffixes)
            if path.exists() and any(given and path.samefile(given) for given in inputs):
                raise ValueError(f"{path} is also an input; choose another name for the output")


@app.command()
def solve(
    name: ProblemName,
    set_: Settings = None,
    discount: Discount = None,
    cells: Cells = None,
    method: Method = "default",
    tol: Tol = None,
    temperature: Temperature = None,
    horizon: Horizon = None,
    average: Average = False,
    uniform: Annotated[
        bool, Option("--uniform", help="Evaluate the policy that picks at random.")
    ] = False,
    show: Annotated[
        str | None, Option(metavar="STEPS", help="Print these iterates, as in 1,2,10.")
    ] = None,
    start: Start = None,
    out: Annotated[Path | None, Option(help="Save the policy: .csv, .tsv or .xlsx.")] = None,
    picture: Picture = None,
    float32: Float32 = False,
) -> None:
    """Solve one model, and print its policy, values and error bound."""
    with _running(float32):
        problem, fixed = _read_problem(name, cells, set_, discount)
        _check_outputs(list(problem.sources), out, picture)
        run_solve(
            problem,
            fixed,
            _InterruptibleSolver(method, tol, temperature, horizon, average, problem.averaged),
            uniform=uniform,
            show=[] if show is None else settings.read_steps(show),
            start=start,
            out=out,
            picture=picture,
        )


@app.command()
def sweep(
    name: ProblemName,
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
    set_: Settings = None,
    discount: Discount = None,
    cells: Cells = None,
    method: Method = "default",
    tol: Tol = None,
    temperature: Temperature = None,
    horizon: Horizon = None,
    average: Average = False,
    baseline: Annotated[
        Path | None, Option(help="A policy saved by solve --out; adds its loss.")
    ] = None,
    start: Start = None,
    out: Annotated[
        Path | None, Option(help=".csv, .tsv, .xlsx or .zarr; by default, print.")
    ] = None,
    picture: Picture = None,
    store: Annotated[Path | None, Option(help="Keep finished chunks in this Zarr store.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do share I of N, from 0.")] = None,
    float32: Float32 = False,
) -> None:
    """Solve a model for many parameter values, and write a row for each."""
    with _running(float32):
        # pandas and xarray load slowly, and `solve` does not need them.
        from jaxdp.cli.sweeping import read_shard, run_sweep

        problem, fixed = _read_problem(name, cells, set_, discount)
        _check_outputs([*problem.sources, scenarios, baseline], out, picture, ".zarr")
        all_solved = run_sweep(
            problem,
            fixed,
            settings.Solver(method, tol, temperature, horizon, average, problem.averaged),
            grid=settings.read_ranges(grid or [], problem.build),
            scenarios=scenarios,
            static=static or [],
            baseline=baseline,
            start=start,
            out=out,
            picture=picture,
            store=store,
            shard=read_shard(shard),
        )
    if not all_solved:
        raise typer.Exit(FAILED)


@app.command()
def problems() -> None:
    """List the built-in problems, with their parameters and defaults."""
    for name, problem in BUILT_IN.items():
        summary = " ".join((inspect.getdoc(problem.build) or "").split("\n\n")[0].split())
        defaults = (
            f"{key}={value}".replace(" ", "") for key, value in defaults_of(problem.build).items()
        )
        print(f"{name}\n  {summary}\n  {' '.join(defaults)}\n")


def main() -> None:
    """The program. Unlike the library, it keeps compiled code in the user's cache folder."""
    # Collecting a model script's globals can close an open file before its buffer is written.
    atexit.register(flush_open_files)
    # Tables and traces make millions of objects and few cycles; looking for those takes seconds.
    gc.freeze()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    fit_thread_pools_to_quota()
    enable_cache()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="jaxdp", standalone_mode=False))
    except Exception as error:
        # Typer's usage errors, whose class is not public.
        if not hasattr(error, "format_message"):
            raise
        print(f"jaxdp: {error.format_message()} (--help lists what is allowed)", file=sys.stderr)
        sys.exit(BAD_INPUT)
