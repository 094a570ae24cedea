"""The commands, their options, and one-line errors."""

import atexit
import contextlib
import gc
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option

from jaxdp import SolveError
from jaxdp.backend.disk_cache import enable_cache
from jaxdp.backend.machine import fit_thread_pools_to_quota
from jaxdp.backend.shutdown import flush_open_files
from jaxdp.backend.spelling import command_line_spelling
from jaxdp.cli import options, settings
from jaxdp.cli.catalogue import FileOptions, find_problem, names_a_table
from jaxdp.cli.describing import describe_problem, list_problems
from jaxdp.cli.outputs import check_outputs
from jaxdp.cli.question import Question
from jaxdp.cli.report import in_one_line
from jaxdp.cli.sensitivity import run_sensitivity
from jaxdp.cli.solving import run_solve

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

app = typer.Typer(
    help="Solve Markov decision processes exactly, with a true error bound.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@contextlib.contextmanager
def _notices() -> Iterator[None]:
    """Print what the readers say about a file, each thing once."""
    logger, handler, said = (
        logging.getLogger("jaxdp"),
        logging.StreamHandler(sys.stderr),
        set[str](),
    )

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        said.add(record.getMessage())
        return len(said) > count

    handler.addFilter(is_new)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def _running(float32: bool) -> Iterator[None]:
    """Set the precision, and turn what users can put right into one line and an exit status."""

    def stop(message: Any, status: int) -> typer.Exit:
        print(f"jaxdp: {in_one_line(message)}", file=sys.stderr)
        return typer.Exit(status)

    try:
        with jax.enable_x64(not float32), _notices(), command_line_spelling():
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


def _question(
    name: options.ProblemName,
    set_: options.Settings = None,
    discount: options.Discount = None,
    start: options.Start = None,
    method: options.Method = "default",
    tol: options.Tol = None,
    temperature: options.Temperature = None,
    horizon: options.Horizon = None,
    average: options.Average = False,
    cells: options.Cells = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    terminal: options.Terminal = None,
    rewards: options.Rewards = None,
    normalize: options.Normalize = False,
) -> Question:
    files = FileOptions(cells, sheet, encoding, tuple(terminal or ()), rewards, normalize)
    problem = find_problem(name, files)
    texts = [*(set_ or []), *([] if discount is None else [f"discount={discount}"])]
    solver = settings.Solver(method, tol, temperature, horizon, average, problem.averaged)
    fixed = settings.read_settings(texts, problem.build, files)
    values = (text.partition("=")[2].strip() for text in texts)
    sources = (*problem.sources, *(Path(value) for value in values if names_a_table(value)))
    return Question(name, problem, fixed, solver, start, files, sources)


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """Make `function(question, ...)` a command, with `_question`'s options before its own."""
    shared = inspect.signature(_question).parameters
    own = list(inspect.signature(function).parameters.values())[1:]

    def command(float32: options.Float32 = False, **given: Any) -> None:
        with _running(float32):
            question = _question(**{name: given.pop(name) for name in shared})
            named = [given.get(key) for key in ("scenarios", "baseline", "initial_policy")]
            check_outputs(
                given["out"],
                given["picture"],
                [*question.sources, *named],
                function.__name__ == "sweep",
            )
            function(question, **given)

    precision = inspect.signature(command).parameters["float32"]
    parameters = [x.replace(kind=x.KEYWORD_ONLY) for x in (*shared.values(), precision, *own)]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {x.name: x.annotation for x in parameters}
    return app.command(function.__name__, help=function.__doc__)(command)


@_command
def solve(
    question: Question,
    baseline: options.Baseline = None,
    uniform: Annotated[
        bool, Option("--uniform", help="Evaluate the policy that picks at random.")
    ] = False,
    initial_policy: Annotated[
        str | None, Option(metavar="ACTION|FILE", help="The policy to start improving from.")
    ] = None,
    show: Annotated[
        str | None, Option(metavar="STEPS", help="Print these iterates, as in 1,2,10; or all.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save the policy: .csv, .tsv or .xlsx.")] = None,
    picture: options.Picture = None,
) -> None:
    """Solve one model, and print its policy, values and error bound."""
    run_solve(
        question,
        uniform=uniform,
        show=show,
        initial_policy=initial_policy,
        baseline=baseline,
        out=out,
        picture=picture,
    )


@_command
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
    baseline: options.Baseline = None,
    out: Annotated[
        Path | None, Option(help=".csv, .tsv, .xlsx or .zarr; by default, print.")
    ] = None,
    picture: options.Picture = None,
    store: Annotated[Path | None, Option(help="Keep finished chunks in this Zarr store.")] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Do share I of N, from 0.")] = None,
) -> None:
    """Solve a model for many parameter values, and write a row for each."""
    # pandas and xarray load slowly, and `solve` does not need them.
    from jaxdp.cli.sweeping import read_shard, run_sweep

    all_solved = run_sweep(
        question,
        grid=settings.read_ranges(grid or [], question.problem.build),
        scenarios=scenarios,
        static=static or [],
        baseline=baseline,
        out=out,
        picture=picture,
        store=store,
        shard=read_shard(shard),
    )
    if not all_solved:
        raise typer.Exit(FAILED)


@_command
def breakpoints(
    question: Question,
    along: Annotated[str, Option(metavar="NAME=LOW:HIGH", help="The parameter, and its range.")],
    out: options.Table = None,
    picture: options.Picture = None,
) -> None:
    """Find the values of one parameter at which the best policy changes."""
    from jaxdp.cli.breakpoints import run_breakpoints

    run_breakpoints(question, settings.read_range(along, question.problem.build), out, picture)


@_command
def sensitivity(
    question: Question, out: options.Table = None, picture: options.Picture = None
) -> None:
    """Rank the parameters by their effect on the value of the start."""
    run_sensitivity(question, out, picture)


@app.command()
def problems(
    name: Annotated[str | None, Argument(metavar="[NAME]", show_default=False)] = None,
) -> None:
    """List the built-in problems, or say what one's parameters mean."""
    with _running(float32=False):
        print(list_problems() if name is None else describe_problem(name))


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
