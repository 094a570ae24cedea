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
from typing import Any

import numpy as np

from jaxdp import io, problems
from jaxdp.cli import wording
from jaxdp.io.cells import find_label
from jaxdp.io.sheets import READABLE_SUFFIXES, WORKBOOK_SUFFIXES
from jaxdp.io.transitions import read_table_model
from jaxdp.io.workbooks import sheet_names
from jaxdp.model import MDP
from jaxdp.model.names import find_name, unknown_name
from jaxdp.problems.gridworld import is_grid, walls_of


@dataclasses.dataclass(frozen=True)
class Problem:
    build: Callable[..., MDP]
    #: Where an episode starts, as indices; by default in the first state.
    start: Callable[[MDP], tuple[int, ...]] = lambda mdp: (0,) * len(mdp.shape)
    #: The files that it was read from.
    sources: tuple[Path, ...] = ()
    #: Whether, without a discount, the average reward is meant.
    averaged: bool = True
    #: Whether its rewards are minus the costs that the user gave, and are to be shown as those.
    costs: bool = False
    terms: wording.Terms = wording.PLAIN

    def start_of(self, mdp: MDP, given: str | None) -> tuple[int, ...]:
        """The state that `--start` names, or the problem's own."""
        if given is None:
            return self.start(mdp)
        start = _find_state(mdp, given.strip())
        if is_grid(mdp) and walls_of(mdp)[start]:
            raise ValueError(f"--start: {start} is a wall")
        return start


def _find_state(mdp: MDP, text: str) -> tuple[int, ...]:
    """From a label for each axis, with commas between. A label may itself hold commas."""
    axes, errors = list(mdp.states.values()), []
    for typed in dict.fromkeys(
        [text, text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text]
    ):
        parts, found = typed.split(","), set()
        for cuts in itertools.combinations(range(1, len(parts)), len(axes) - 1):
            labels = [",".join(parts[i:j]) for i, j in itertools.pairwise((0, *cuts, len(parts)))]
            # Among numbers, a comma always separates: 1,5 is not 1.5.
            if any(
                "," in x and axis.dtype.kind != "U" for axis, x in zip(axes, labels, strict=True)
            ):
                continue
            try:
                found.add(tuple(map(find_label, axes, map(str.strip, labels))))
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

    cells: Path | None = None
    sheet: str | None = None
    encoding: str | None = None
    terminal: tuple[str, ...] = ()
    rewards: Path | None = None
    normalize: bool = False

    def reading(self, path: Path) -> dict[str, Any]:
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
    """A built-in, "gridworld" with its file, `file.py:function`, or a table of transitions."""
    known, grid_file = find_name(name, [*BUILT_IN, "gridworld"]), files.cells
    if (known == "gridworld") != (grid_file is not None):
        raise ValueError("a grid from a file takes both: the problem gridworld, and --cells FILE")
    script, _, function = name.rpartition(":")
    if not known and not script.endswith(".py"):
        if names_a_table(name):
            return _from_table(Path(name), files)
        choices = [*BUILT_IN, "gridworld", "FILE.py:FUNCTION", "FILE.csv"]
        raise unknown_name("problem", name, choices)
    for option in ("terminal", "rewards", "normalize"):
        if getattr(files, option):
            raise ValueError(f"--{option} is for a table of transitions, which {name} is not")
    if grid_file is not None:
        return _from_grid(grid_file, files)
    return BUILT_IN[known] if known in BUILT_IN else _from_script(Path(script), function)


def _from_grid(path: Path, files: FileOptions) -> Problem:
    grid = io.read_grid(path, sheet=files.sheet, encoding=files.encoding)

    def gridworld(step_reward: Any = 0.0, slip: Any = 0.0, discount: Any = 1.0) -> MDP:
        return grid.model(step_reward, slip, discount)

    # Where no cell pays the step reward, it is no parameter.
    paid = any("." in row for row in grid.cells)
    build = gridworld if paid else functools.partial(gridworld, 0.0)
    return Problem(build, lambda mdp: grid.start, (path,), terms=wording.GRID)


def _from_script(path: Path, name: str) -> Problem:
    # The collection at exit, which `main` skips, is what closes a file that a script leaves open.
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
        terminal=files.terminal,
        rewards=files.rewards,
        normalize=files.normalize,
        sheet=files.sheet,
        encoding=files.encoding,
    )
    # Among numbered states, the first is often the end.
    start = (int(np.argmin(np.asarray(mdp.terminal))),)

    def table(discount: Any = None) -> MDP:
        return mdp.replace(discount=discount)

    sources = (path,) if files.rewards is None else (path, files.rewards)
    return Problem(table, lambda mdp: start, sources, averaged=False, costs=costs)
