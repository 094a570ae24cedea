"""From a name on the command line to a function that builds the model."""

import atexit
import dataclasses
import functools
import gc
import itertools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from jaxdp import io, problems
from jaxdp.backend.shapes import Number
from jaxdp.cli import wording
from jaxdp.cli.wording import State, refuse
from jaxdp.io.cells import find_label
from jaxdp.io.sheets import READABLE_SUFFIXES, WORKBOOK_SUFFIXES
from jaxdp.io.transitions import read_table_model
from jaxdp.io.umb_index import INIT
from jaxdp.io.umb_reading import UmbModel, read_umb_model
from jaxdp.io.workbooks import sheet_names
from jaxdp.model import MDP
from jaxdp.model.names import find_name, unknown_name
from jaxdp.problems.gridworld import is_grid, walls_of

#: A function from keywords to a model.
type Builder = Callable[..., MDP]
_UMB_SUFFIXES = (".umb", ".umb.gz", ".umb.xz")


@dataclasses.dataclass(frozen=True)
class Problem:
    """An entry of the catalogue: all that the commands know about a problem."""

    build: Builder
    #: Where an episode starts; by default in the first state.
    start: Callable[[MDP], State] = lambda mdp: (0,) * len(mdp.shape)
    #: The files that it was read from.
    sources: tuple[Path, ...] = ()
    #: Whether, without a discount, the average reward is meant.
    averaged: bool = True
    #: Whether its rewards are minus the costs that the user gave, and are to be shown as those.
    costs: bool = False
    terms: wording.Terms = dataclasses.field(default_factory=wording.Terms)
    #: The model checker's file that it is, whose labels a goal may name.
    umb: UmbModel | None = None

    def start_of(self, mdp: MDP, given: str | None) -> State:
        """The state that `--start` names, or the problem's own."""
        if given is None:
            return self.start(mdp)
        start = _find_state(mdp, given.strip())
        if is_grid(mdp) and walls_of(mdp)[start]:
            raise ValueError(f"--start: {start} is a wall")
        return start


def _find_state(mdp: MDP, text: str) -> State:
    """From a label for each axis, with commas between. A label may itself hold commas."""
    axes, errors = list(mdp.states.values()), []
    in_brackets = text[:1] + text[-1:] in ("()", "[]")
    for typed in [text, text[1:-1]] if in_brackets else [text]:
        parts, found = typed.split(","), set()
        for cuts in itertools.combinations(range(1, len(parts)), len(axes) - 1):
            labels = [",".join(parts[i:j]) for i, j in itertools.pairwise((0, *cuts, len(parts)))]
            # Among numbers, a comma always separates: 1,5 is not 1.5.
            if any("," in label for i, label in enumerate(labels) if axes[i].dtype.kind != "U"):
                continue
            try:
                found.add(tuple(map(find_label, axes, map(str.strip, labels), strict=True)))
            except ValueError as error:
                errors.append(error)
        if len(found) > 1:
            raise ValueError(f"--start: {text!r} could name several states; rename their labels")
        if found:
            return found.pop()
    if errors:
        raise ValueError(f"--start: {errors[-1]}")
    raise ValueError(f"--start takes a label for each of {', '.join(mdp.states)}")


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """The options that say how to read files."""

    cells: Annotated[Path | None, Option(help="The map of the problem gridworld.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The worksheet to read.")] = None
    encoding: Annotated[
        str | None,
        Option(metavar="NAME", help="Of text files that are not Unicode, such as cp1252."),
    ] = None
    terminal: Annotated[
        list[str] | None, Option(metavar="STATE", help="A table's state that ends it; repeatable.")
    ] = None
    rewards: Annotated[
        Path | None, Option(help="A table's rewards, if they have their own file.")
    ] = None
    normalize: Annotated[
        bool,
        Option("--normalize", help="Scale a table's probabilities so that each row sums to 1."),
    ] = False
    reward: Annotated[
        str | None, Option(metavar="NAME", help="A UMB file's reward structure to add up.")
    ] = None
    minimize: Annotated[bool, Option("--min", help="Minimise, in a UMB file.")] = False
    maximize: Annotated[bool, Option("--max", help="Maximise, in a UMB file.")] = False

    def reading(self, path: Path) -> dict[str, str | None]:
        """A reader's keywords for a further file, which need not have the sheet that is named."""
        has_sheet = path.suffix.lower() in WORKBOOK_SUFFIXES and self.sheet in sheet_names(path)
        return {"sheet": self.sheet if has_sheet else None, "encoding": self.encoding}


def names_a_table(text: str) -> bool:
    return Path(text).suffix.lower() in READABLE_SUFFIXES


BUILT_IN = {
    "car-rental": Problem(problems.car_rental, terms=wording.CAR_RENTAL),
    "grid-4x4": Problem(problems.grid_4x4, lambda mdp: (3, 0), terms=wording.GRID),
    "grid-4x3": Problem(problems.grid_4x3, lambda mdp: (2, 0), terms=wording.GRID),
    "gambler": Problem(problems.gambler, lambda mdp: (mdp.num_states // 2,), terms=wording.GAMBLER),
    "lost-sales": Problem(problems.lost_sales, terms=wording.INVENTORY),
    "perishable": Problem(problems.perishable, terms=wording.INVENTORY),
    "savings": Problem(problems.savings, terms=wording.SAVINGS),
}


def find_problem(name: str, files: FileOptions) -> Problem:
    """A built-in, "gridworld" with its file, `file.py:function`, a table or a UMB file."""
    known, grid_file = find_name(name, [*BUILT_IN, "gridworld"]), files.cells
    if (known == "gridworld") != (grid_file is not None):
        raise ValueError("a grid from a file takes both: the problem gridworld, and --cells FILE")
    script, _, function = name.rpartition(":")
    is_file = not known and not script.endswith(".py")
    is_umb = is_file and name.lower().endswith(_UMB_SUFFIXES)
    if is_file and not (is_umb or names_a_table(name)):
        choices = [*BUILT_IN, "gridworld", "FILE.py:FUNCTION", "FILE.csv", "FILE.umb"]
        raise unknown_name("problem", name, choices)
    if is_umb and files.rewards:
        raise ValueError("--rewards is a table's file; name a reward structure with --reward")
    if not is_umb:
        options = {"--reward": files.reward, "--min": files.minimize, "--max": files.maximize}
        refuse(options, f"is for a UMB file, which {name} is not")
    if is_file and not is_umb:
        return _from_table(Path(name), files)
    refuse(
        {f"--{option}": getattr(files, option) for option in ("terminal", "rewards", "normalize")},
        f"is for a table of transitions, which {name} is not",
    )
    if is_umb:
        return _from_umb(Path(name), files)
    if grid_file is not None:
        return _from_grid(grid_file, files)
    return BUILT_IN[known] if known in BUILT_IN else _from_script(Path(script), function)


def _from_grid(path: Path, files: FileOptions) -> Problem:
    grid = io.read_grid(path, sheet=files.sheet, encoding=files.encoding)

    def gridworld(step_reward: Number = 0.0, slip: Number = 0.0, discount: Number = 1.0) -> MDP:
        return grid.model(step_reward, slip, discount)

    # Where no cell pays the step reward, it is no parameter.
    paid = any("." in row for row in grid.cells)
    build = gridworld if paid else functools.partial(gridworld, 0.0)
    return Problem(build, lambda mdp: grid.start, (path,), terms=wording.GRID)


def _from_script(path: Path, name: str) -> Problem:
    # `main` skips the garbage collection at exit, but that closes the files a script leaves open.
    atexit.unregister(gc.freeze)
    sys.path.insert(0, str(path.resolve().parent))
    try:
        found = runpy.run_path(str(path), run_name=path.stem)
    except SyntaxError as error:
        raise ValueError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    if not callable(found.get(name)):
        own = [key for key, x in found.items() if getattr(x, "__module__", "") == path.stem]
        raise unknown_name(f"function in {path}", name, own)
    return Problem(found[name], sources=(path,))


def _from_table(path: Path, files: FileOptions) -> Problem:
    mdp, costs = read_table_model(
        path,
        terminal=files.terminal or (),
        rewards=files.rewards,
        normalize=files.normalize,
        sheet=files.sheet,
        encoding=files.encoding,
    )
    # The first state that is not terminal; among numbered states, 0 often is terminal.
    start = (int(np.argmin(np.asarray(mdp.terminal))),)

    def table(discount: Number | None = None) -> MDP:
        return mdp.replace(discount=discount)

    sources = (path,) if files.rewards is None else (path, files.rewards)
    return Problem(table, lambda mdp: start, sources, averaged=False, costs=costs)


def _from_umb(path: Path, files: FileOptions) -> Problem:
    if files.minimize and files.maximize:
        raise ValueError("give --min or --max, not both")
    umb = read_umb_model(path, files.reward, costs=files.minimize)
    start = (int(umb.labels[INIT].argmax()),)

    def model(discount: Number = 1.0) -> MDP:
        if not umb.structures:
            raise ValueError(f"{path} has no reward structure; jaxdp solve --goal gives a chance")
        if umb.chosen is None:
            raise ValueError(f"give --reward, with one of {wording.listed(umb.structures)}")
        return umb.mdp.replace(discount=discount)

    return Problem(model, lambda mdp: start, (path,), averaged=False, costs=files.minimize, umb=umb)
