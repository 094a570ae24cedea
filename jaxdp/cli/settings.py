"""The syntax of `--set` and `--grid`, and the choice of solver."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxdp
from jaxdp.batch.keywords import declared_static
from jaxdp.cli.catalogue import FileOptions, names_a_table
from jaxdp.io import cells, read_histograms
from jaxdp.io.histograms import as_parameter
from jaxdp.io.scenarios import default_for
from jaxdp.model.names import defaults_of, find_name, split_key, unknown_name

METHODS = {
    "default": jaxdp.InexactPolicyIteration(),
    "value-iteration": jaxdp.ValueIteration(),
    "in-place": jaxdp.ValueIteration(in_place=True),
    "policy-iteration": jaxdp.PolicyIteration(),
    "modified-policy-iteration": jaxdp.ModifiedPolicyIteration(),
}
_MOST_STEPS = 10**7


def _assignments(
    option: str, texts: Iterable[str], build: Any, read: Callable[[str, Any], Any]
) -> dict[str, Any]:
    defaults, found = defaults_of(build), {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or not value.strip():
            raise ValueError(
                f"{option} takes NAME=VALUE, not {text!r}; the names are {', '.join(defaults)}"
            )
        key = find_name(name, defaults)
        if key is None:
            raise unknown_name("parameter", name, defaults)
        if key in found:
            raise ValueError(f"{option} gives {key} twice")
        try:
            found[key] = read(value.strip(), default_for(key, defaults))
        except ValueError as error:
            raise ValueError(f"{option} {key}: {error}") from None
    return found


def _items(text: str) -> list[str]:
    """The parts between the commas that are outside brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    if not all(item.strip() for item in items):
        raise ValueError(f"{text!r} has an empty entry")
    return [item.strip() for item in items]


def read_settings(texts: Iterable[str], build: Any, files: FileOptions) -> dict[str, Any]:
    """`price=8`, `requests=3,4`, `routes=(0,1),(1,2)`, or `request_pmf=days.csv`."""

    def read(text: str, default: Any) -> Any:
        if not isinstance(default, str | int | float) and names_a_table(text):
            return as_parameter(read_histograms(text, **files.reading(Path(text))))
        several = not isinstance(default, str) and len(_items(text)) > 1
        if several and isinstance(default, int | float):
            raise ValueError(f"{text!r} could be one number or several; write 8.5, 1000 or (8,5)")
        return cells.value(f"[{text}]" if several else text, default)

    return _assignments("--set", texts, build, read)


def read_ranges(texts: Iterable[str], build: Any, option: str = "--grid") -> dict[str, Any]:
    """`price=8,10,12`, `requests=(3,4),(2,2)`, or `move_cost=0:4:5` for start:stop:count."""

    def read(text: str, default: Any) -> Any:
        if ":" not in text or isinstance(default, str):
            return [cells.value(item, default) for item in _items(text)]
        parts = text.split(":")
        if len(parts) != 3 or not all(map(cells.is_number, parts)) or "," in text:
            raise ValueError(f"write start:stop:count or a list such as 8,10,12, not {text!r}")
        start, stop, count = map(cells.number, parts)
        if not (
            count.is_integer()
            and 1 + (start != stop) <= count <= _MOST_STEPS
            and np.isfinite(stop - start)
        ):
            raise ValueError(
                f"in start:stop:count, the count must be from 2 to {_MOST_STEPS:,}, not {parts[2]}"
            )
        # 0.1:0.5:5 should hold 0.3, not its neighbour.
        digits = 14 - int(np.floor(np.log10(max(abs(start), abs(stop)) or 1)))
        points = np.linspace(start, stop, int(count))
        points = np.round(points, digits) if 0 < digits < 22 else points
        whole = not isinstance(default, float) and digits > 0 and not (points % 1).any()
        return points.astype(int) if whole else points

    return _assignments(option, texts, build, read)


class Range(NamedTuple):
    name: str
    low: float
    high: float
    #: Evenly spaced, the ends included.
    points: int = 257


def read_range(text: str, build: Any) -> Range:
    """`move_cost=0:4`, or `move_cost=0:4:1000` to start from so many points."""
    typed = text if text.count(":") != 1 else f"{text}:{Range._field_defaults['points']}"
    if typed.count(":") != 2:
        raise ValueError(f"--along takes NAME=LOW:HIGH, such as move_cost=0:4, not {text!r}")
    ((name, points),) = read_ranges([typed], build, "--along").items()
    if split_key(name)[0] in (declared_static(build) or ()) or not isinstance(points, np.ndarray):
        raise ValueError(f"{name} does not vary smoothly; use jaxdp sweep --grid")
    if points[0] == points[-1]:
        raise ValueError("--along needs two different ends")
    return Range(name, float(points.min()), float(points.max()), len(points))


def read_steps(text: str) -> list[int] | None:
    """None stands for `all`."""
    if text.strip().lower() == "all":
        return None
    if not all(item.strip().isdecimal() and len(item) < 10 for item in text.split(",")):
        raise ValueError(f"--show takes step numbers such as 1,2,10, or all, not {text!r}")
    return [int(item) for item in text.split(",")]


@dataclasses.dataclass(frozen=True)
class Solver:
    """The solve that the options ask for."""

    method_name: str
    tol: float | None
    temperature: float | None
    horizon: int | None
    average: bool
    average_if_no_discount: bool

    def __post_init__(self) -> None:
        if self.horizon is not None and (self.average or self.method is not METHODS["default"]):
            raise ValueError("--horizon goes with neither --average nor --method")

    @functools.cached_property
    def method(self) -> Any:
        """By its name, or the start of its name."""
        typed = self.method_name.lower().replace("_", "-")
        names = [name for name in METHODS if name.startswith(typed)]
        if len(names) != 1:
            raise unknown_name("method", self.method_name, METHODS)
        return METHODS[names[0]]

    def is_average(self, mdp: jaxdp.MDP) -> bool:
        by_default = mdp.discount is None and self.average_if_no_discount
        return self.horizon is None and (self.average or by_default)

    def __call__(
        self, mdp: jaxdp.MDP, initial_values: Any = None, initial_policy: Any = None
    ) -> jaxdp.Solution:
        options: dict[str, Any] = {"tol": self.tol, "temperature": self.temperature}
        if self.horizon is not None and mdp.discount is None:
            raise ValueError(
                "this model has no discount; give --discount, which is 1 for a plain sum"
            )
        if self.horizon is not None:
            return jaxdp.solve_finite(mdp, self.horizon, **options)
        options |= {"initial_values": initial_values, "initial_policy": initial_policy}
        if self.is_average(mdp):
            return jaxdp.solve_average(mdp, self.method, **options)
        if mdp.discount is None:
            raise ValueError("this model has no discount; give --discount, or --average")
        return jaxdp.solve(mdp, self.method, **options)
