"""Where answers go: tables with what their columns mean, and pictures."""

import contextlib
import importlib.metadata
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option
lazy import matplotlib.pyplot as plt
lazy from matplotlib import font_manager, get_cachedir

from jaxdp.backend.arrays import working_dtype
from jaxdp.cli.question import Question
from jaxdp.cli.report import aligned
from jaxdp.cli.wording import note, shown
from jaxdp.io.sheets import TABLE_SUFFIXES, check_output, replacing, write_csv, write_table
from jaxdp.model.names import defaults_of

#: Columns by their headers.
type Table = dict[str, list[object]]
TableFile = Annotated[Path | None, Option("--out", help=".csv, .tsv or .xlsx; by default, print.")]
PictureFile = Annotated[
    Path | None, Option("--plot", help="Draw to a .png, .svg, .pdf or .jpg file.")
]

#: A terminal is shown a longer table as CSV.
_ALIGNED_ROWS = 60
#: A workbook's About sheet shows this many characters of a parameter.
_LONGEST_VALUE = 1000
_DOTS_PER_INCH = 130
#: Common fonts for the scripts that Matplotlib's own font lacks.
_LINUX_FONTS = ("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Thai", "Droid Sans Fallback")
_MACOS_FONTS = ("Arial Unicode MS", "Hiragino Sans GB", "Apple SD Gothic Neo")
_WINDOWS_FONTS = ("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI")
#: How Matplotlib's warnings begin, one for each character that it cannot draw.
_MISSING_GLYPH = r"Glyph \d+|Matplotlib currently does not support"


def check_outputs(
    out: Path | None, picture: Path | None, *inputs: Path | str | None, allow_zarr: bool = False
) -> None:
    """Refuse now what could not be written later, or would replace an input."""
    read = [Path(path) for path in inputs if path and Path(path).exists()]
    tables = (*TABLE_SUFFIXES, ".zarr") if allow_zarr else TABLE_SUFFIXES
    for path, suffixes in ((out, tables), (picture, (".png", ".svg", ".pdf", ".jpg"))):
        if path is not None:
            check_output(path, suffixes)
            if path.exists() and any(map(path.samefile, read)):
                raise ValueError(f"{path} is also an input; choose another name for the output")


def give_table(
    question: Question,
    out: Path | None,
    table: Table,
    meanings: dict[str, str],
    start: str,
    varied: Sequence[str] = (),
) -> None:
    """Write the table to `out` or to standard output, and explain it on standard error.

    Args:
        out: If it is a Zarr store, the sweep has written it already.
        meanings: What the columns mean, by their headers.
        start: The state that the figures are for, in words.
        varied: The parameters that are not fixed.
    """
    if out is None and sys.stdout.isatty() and max(map(len, table.values())) <= _ALIGNED_ROWS:
        print(aligned([list(table), *zip(*table.values(), strict=True)]), end="\n\n")
    elif out is None:
        write_csv(sys.stdout, table)
    elif out.suffix.lower() != ".zarr":
        legend = [(), ("Column", "Meaning"), *meanings.items()]
        write_table(out, table, about=[*_about(question, start, varied), *legend])
    sys.stdout.flush()
    for name, meaning in {"start": start, **meanings}.items():
        note(f"{shown(name)}: {shown(meaning)}")


def _about(question: Question, start: str, varied: Sequence[str]) -> list[tuple[object, ...]]:
    """A workbook's record of what was solved."""
    solver, parameters = question.solver, defaults_of(question.build) | question.fixed
    varied = [*varied, *(key for variation in question.variations for key in variation.keys)]
    fixed = {name: _cell(value) for name, value in parameters.items() if name not in varied}
    for name in {key.partition("[")[0] for key in varied} & fixed.keys():
        fixed[name] = f"{fixed[name]}, but for the entries that are varied"
    numbers = {"Horizon": solver.horizon, "Temperature": solver.temperature, "Tol": solver.tol}
    flags = {"Must end": solver.must_end, "Minimised": question.files.minimize}
    options = numbers | {"Rtol": solver.rtol, "Reward structure": question.files.reward}
    options |= {"Risk": solver.risk, "Limits": ", ".join(solver.limit or ()) or None}
    options |= {x.option[2:].capitalize(): "; ".join(x.texts) or None for x in question.variations}
    return [
        ("Problem", question.name),
        *(("Read from", str(path)) for path in question.sources),
        ("Start", start),
        ("Varied", ", ".join(varied)),
        *((name, value) for name, value in options.items() if value is not None),
        *((name, "yes") for name, given in flags.items() if given),
        ("Solved by", f"jaxdp {importlib.metadata.version('jaxdp')}, in {working_dtype()}"),
        (),
        ("Fixed parameter", "Value"),
        *fixed.items(),
    ]


def _cell(value: object) -> float | str:
    if isinstance(value, int | float):
        return value
    return "none" if value is None else str(value)[:_LONGEST_VALUE]


@contextlib.contextmanager
def saving_picture(path: Path) -> Iterator[None]:
    """Save the new figure that the body draws. No window is opened."""
    plt.switch_backend("agg")
    installed = font_manager.get_font_names()
    common = _LINUX_FONTS + _MACOS_FONTS + _WINDOWS_FONTS
    fonts = plt.rcParams["font.family"] + [font for font in common if font in installed]
    with plt.rc_context({"font.family": fonts}), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH)
        yield
        with replacing(path) as draft:
            plt.gcf().savefig(draft, dpi=_DOTS_PER_INCH)
    plt.close()
    # Matplotlib does not see a new font until its list of fonts is deleted.
    advice = (
        "the picture shows boxes for some characters; install a font that has them, such as "
        f"Noto Sans CJK, and delete {Path(get_cachedir(), 'fontlist-*.json')}"
    )
    messages = [str(warning.message) for warning in caught]
    for message in dict.fromkeys(advice if re.match(_MISSING_GLYPH, x) else x for x in messages):
        note(f"Warning: {message}")
