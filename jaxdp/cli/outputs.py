"""Where answers go: checking the files first, and giving a table with what its columns mean."""

import importlib.metadata
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jaxdp.backend.arrays import working_dtype
from jaxdp.cli.pictures import PICTURE_SUFFIXES
from jaxdp.cli.question import Question
from jaxdp.cli.report import aligned
from jaxdp.cli.wording import shown
from jaxdp.io.sheets import TABLE_SUFFIXES, check_output, write_csv, write_table
from jaxdp.model.names import defaults_of

#: A terminal is shown a longer table as CSV.
_ALIGNED_ROWS = 60


class Answers(NamedTuple):
    columns: dict[str, list[Any]]
    #: What the columns that need it mean.
    meanings: dict[str, str]
    start: str
    #: The parameters that are not fixed.
    varied: list[str]


def check_outputs(
    out: Path | None, picture: Path | None, inputs: Iterable[Path | str | None], to_store: bool
) -> None:
    """Refuse now what could not be written later, or would replace an input."""
    read = [Path(path) for path in inputs if path and Path(path).exists()]
    tables = (*TABLE_SUFFIXES, ".zarr") if to_store else TABLE_SUFFIXES
    for path, suffixes in ((out, tables), (picture, PICTURE_SUFFIXES)):
        if path is not None:
            check_output(path, suffixes)
            if path.exists() and any(map(path.samefile, read)):
                raise ValueError(f"{path} is also an input; choose another name for the output")


def give(question: Question, answers: Answers, out: Path | None) -> None:
    """To the file or to standard output. Its explanation goes to standard error."""
    table = answers.columns
    if out is not None:
        write_table(out, table, about=_about(question, answers))
    elif sys.stdout.isatty() and len(next(iter(table.values()))) <= _ALIGNED_ROWS:
        print(aligned([list(table), *zip(*table.values(), strict=True)]), end="\n\n")
    else:
        write_csv(sys.stdout, table)
    explain(answers)


def explain(answers: Answers) -> None:
    sys.stdout.flush()
    for name, meaning in {"start": answers.start, **answers.meanings}.items():
        print(f"{shown(name)}: {shown(meaning)}", file=sys.stderr)


def _about(question: Question, answers: Answers) -> list[list[Any]]:
    """A workbook's record of what was solved."""
    build, solver = question.problem.build, question.solver
    parameters = {
        k: x for k, x in (defaults_of(build) | question.fixed).items() if k not in answers.varied
    }
    for name in {key.partition("[")[0] for key in answers.varied} & parameters.keys():
        parameters[name] = f"{_text(parameters[name])}, but for the entries that are varied"
    options = {"horizon": solver.horizon, "temperature": solver.temperature, "tol": solver.tol}
    return [
        ["Problem", question.name],
        *(["Read from", str(path)] for path in question.sources),
        ["Start", answers.start],
        ["Varied", ", ".join(answers.varied)],
        *([name.capitalize(), x] for name, x in options.items() if x is not None),
        ["Solved by", f"jaxdp {importlib.metadata.version('jaxdp')}, in {working_dtype()}"],
        [],
        ["Fixed parameter", "Value"],
        *([name, x if isinstance(x, int | float) else _text(x)] for name, x in parameters.items()),
        [],
        ["Column", "Meaning"],
        *map(list, answers.meanings.items()),
    ]


def _text(value: Any) -> str:
    return "none" if value is None else str(value)[:1000]
