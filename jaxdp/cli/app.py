"""The commands, their options, and one-line errors."""

import atexit
import contextlib
import gc
import inspect
import itertools
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Annotated, get_origin

import jax
import typer
from typer import Argument, Option

from jaxdp import SolveError
from jaxdp.backend.disk_cache import enable_cache
from jaxdp.backend.machine import fit_thread_pools_to_quota
from jaxdp.backend.shutdown import flush_open_files
from jaxdp.backend.spelling import command_line_spelling
from jaxdp.cli.breakpoints import breakpoints
from jaxdp.cli.catalogue import FileOptions
from jaxdp.cli.describing import describe_problem, list_problems
from jaxdp.cli.frontier import frontier
from jaxdp.cli.question import Question
from jaxdp.cli.report import in_one_line
from jaxdp.cli.sensitivity import sensitivity
from jaxdp.cli.solver import Solver
from jaxdp.cli.solving import solve
from jaxdp.cli.sweeping import sweep
from jaxdp.cli.wording import BAD_INPUT, FAILED, INTERRUPTED

app = typer.Typer(
    help="Solve Markov decision processes exactly, with a true error bound.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@contextlib.contextmanager
def _notices() -> Iterator[None]:
    """Print what the readers say about a file, each thing once."""
    logger, handler = logging.getLogger("jaxdp"), logging.StreamHandler(sys.stderr)
    times_said, level = defaultdict[str, Iterator[int]](itertools.count), logger.level
    handler.addFilter(lambda record: next(times_said[record.getMessage()]) == 0)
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

    def stop(message: object, status: int) -> typer.Exit:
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
        code = getattr(error, "error_code_string", None)
        if not isinstance(error, MemoryError) and code != "RESOURCE_EXHAUSTED":
            raise
        raise stop("out of memory; use a smaller model, or fewer scenarios", FAILED) from None
    except KeyboardInterrupt:
        message = "interrupted; a sweep with a store resumes when it is run again"
        raise stop(message, INTERRUPTED) from None


def _options_of(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The parameters that are annotated for Typer."""
    parameters = inspect.signature(function).parameters.items()
    return {name: x for name, x in parameters if get_origin(x.annotation) is Annotated}


def _add_command(function: Callable[..., None]) -> None:
    """Make `function(question, ...)` a command, with the shared options before its own."""

    def command(
        float32: Annotated[bool, Option("--float32", help="Compute in single precision.")] = False,
        **given: object,
    ) -> None:
        def call[T](target: Callable[..., T], *arguments: object) -> T:
            return target(*arguments, **{name: given[name] for name in _options_of(target)})

        with _running(float32):
            call(function, call(Question, call(Solver), call(FileOptions)))

    sources: list[Callable[..., object]] = [Question, Solver, FileOptions, command, function]
    options = [x.replace(kind=x.KEYWORD_ONLY) for f in sources for x in _options_of(f).values()]
    vars(command)["__signature__"] = inspect.Signature(options)
    command.__annotations__ = {x.name: x.annotation for x in options}
    app.command(function.__name__, help=function.__doc__)(command)


for function in (solve, sweep, breakpoints, sensitivity, frontier):
    _add_command(function)


@app.command()
def problems(
    name: Annotated[str | None, Argument(metavar="[NAME]", show_default=False)] = None,
) -> None:
    """List the built-in problems, or say what one's parameters mean."""
    with _running(float32=False):
        print(list_problems() if name is None else describe_problem(name))


def main() -> None:
    """The program. Unlike the library, it keeps compiled code in the user's cache folder."""
    # At exit, Python may close a file that a model's script left open without flushing it.
    atexit.register(flush_open_files)
    # Tables and traces make millions of objects and few cycles, so garbage is collected seldom.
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
