"""The syntax of the options' values, and the choice of solver."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from typer import Option

import jaxdp
from jaxdp.backend import is_traced
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.shapes import Numbers
from jaxdp.batch.keywords import declared_static
from jaxdp.cli.catalogue import Builder, FileOptions, names_a_table
from jaxdp.cli.wording import refuse
from jaxdp.io import cells, read_histograms
from jaxdp.io.histograms import as_parameter
from jaxdp.io.scenarios import default_for
from jaxdp.model.names import defaults_of, find_name, split_key, unknown_name
from jaxdp.solver.solution import raise_on_failure

#: The values that a swept parameter takes.
type Points = list[object] | np.ndarray

#: With no method, the library may also solve a model a component at a time.
METHODS: dict[str, jaxdp.Method | None] = {
    "default": None,
    "value-iteration": jaxdp.ValueIteration(),
    "in-place": jaxdp.ValueIteration(in_place=True),
    "policy-iteration": jaxdp.PolicyIteration(),
    "modified-policy-iteration": jaxdp.ModifiedPolicyIteration(),
}
_MOST_POINTS = 10**7
#: `--along` starts from this many evenly spaced points, unless it gives a count.
_FIRST_POINTS = 257


def _assignments[T](
    option: str, texts: Iterable[str], build: Builder, read: Callable[[str, object], T]
) -> dict[str, T]:
    """Each `NAME=VALUE`, by `read(value, the parameter's default)`."""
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


def read_settings(texts: Iterable[str], build: Builder, files: FileOptions) -> dict[str, object]:
    """`price=8`, `requests=3,4`, `routes=(0,1),(1,2)`, or `request_pmf=days.csv`."""

    def read(text: str, default: object) -> object:
        if not isinstance(default, str | int | float) and names_a_table(text):
            return as_parameter(read_histograms(text, **files.reading(Path(text))))
        several = not isinstance(default, str) and len(_items(text)) > 1
        if several and isinstance(default, int | float):
            raise ValueError(f"{text!r} could be one number or several; write 8.5, 1000 or (8,5)")
        return cells.value(f"[{text}]" if several else text, default)

    return _assignments("--set", texts, build, read)


def read_ranges(texts: Iterable[str], build: Builder, option: str = "--grid") -> dict[str, Points]:
    """`price=8,10,12`, `requests=(3,4),(2,2)`, or `move_cost=0:4:5` for start:stop:count."""

    def read(text: str, default: object) -> Points:
        if ":" not in text or isinstance(default, str):
            return [cells.value(item, default) for item in _items(text)]
        parts = text.split(":")
        if len(parts) != 3 or not all(map(cells.is_number, parts)) or "," in text:
            raise ValueError(f"write start:stop:count or a list such as 8,10,12, not {text!r}")
        start, stop, count = map(cells.number, parts)
        in_range = (1 if start == stop else 2) <= count <= _MOST_POINTS
        if not (count.is_integer() and in_range and np.isfinite(stop - start)):
            raise ValueError(
                f"in start:stop:count, the count must be from 2 to {_MOST_POINTS:,}, not {parts[2]}"
            )
        # Round to 15 digits, so that 0.1:0.5:5 holds 0.3 and not 0.30000000000000004.
        digits = 14 - int(np.floor(np.log10(max(abs(start), abs(stop)) or 1)))
        points = np.linspace(start, stop, int(count))
        points = np.round(points, digits) if 0 < digits < 22 else points
        whole = not isinstance(default, float) and digits > 0 and not (points % 1).any()
        return points.astype(int) if whole else points

    return _assignments(option, texts, build, read)


def read_range(text: str, build: Builder) -> tuple[str, Float[np.ndarray, " points"]]:
    """The name and evenly spaced, increasing points, from `move_cost=0:4` or `move_cost=0:4:99`."""
    typed = text if text.count(":") != 1 else f"{text}:{_FIRST_POINTS}"
    if typed.count(":") != 2:
        raise ValueError(f"--along takes NAME=LOW:HIGH, such as move_cost=0:4, not {text!r}")
    ((name, points),) = read_ranges([typed], build, "--along").items()
    if split_key(name)[0] in (declared_static(build) or ()) or not isinstance(points, np.ndarray):
        raise ValueError(f"{name} does not vary smoothly; use jaxdp sweep --grid")
    if points[0] == points[-1]:
        raise ValueError("--along needs two different ends")
    return name, np.linspace(points.min(), points.max(), len(points))


def read_steps(text: str) -> list[int] | None:
    """`1,2,10`; or None for `all`."""
    if text.strip().lower() == "all":
        return None
    if not all(item.strip().isdecimal() and len(item) < 10 for item in text.split(",")):
        raise ValueError(f"--show takes step numbers such as 1,2,10, or all, not {text!r}")
    return [int(item) for item in text.split(",")]


def read_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if match is None or int(match[1]) >= int(match[2]):
        raise ValueError(f"--shard takes I/N with I from 0 to N - 1, such as 0/8, not {text!r}")
    return int(match[1]), int(match[2])


@dataclasses.dataclass(frozen=True)
class Solver:
    """The options that say how to solve. Calling it solves a model so."""

    method_name: Annotated[str, Option("--method", help=f"{', '.join(METHODS)}.")] = "default"
    tol: Annotated[float | None, Option(help="The error bound to reach; by default 1e-6.")] = None
    rtol: Annotated[
        float | None, Option(help="Bound each state's error by this share of its own value.")
    ] = None
    must_end: Annotated[
        bool, Option("--must-end", help="At discount 1, count only policies that surely end.")
    ] = False
    temperature: Annotated[float | None, Option(help="Regularise by entropy: logit choice.")] = None
    horizon: Annotated[int | None, Option(min=1, help="Solve for this many steps.")] = None
    average: Annotated[bool, Option("--average", help="Maximise the long-run reward a step.")] = (
        False
    )
    average_if_no_discount: bool = True
    #: Gives the indices of the state that the average reward is from, if the user named one.
    find_start: Callable[[jaxdp.MDP], Numbers] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.horizon is not None and (self.average or self.method != "default"):
            raise ValueError("--horizon goes with neither --average nor --method")
        if self.horizon is not None or self.average:
            options = {"--rtol": self.rtol, "--must-end": self.must_end}
            refuse(options, "goes with neither --average nor --horizon")
        if self.must_end:
            refuse({"--temperature": self.temperature}, "does not go with --must-end")

    @property
    def method(self) -> str:
        """The key of `METHODS` that starts with what was typed."""
        typed = self.method_name.lower().replace("_", "-")
        names = [name for name in METHODS if name.startswith(typed)]
        if len(names) != 1:
            raise unknown_name("method", self.method_name, METHODS)
        return names[0]

    def is_average(self, mdp: jaxdp.MDP) -> bool:
        by_default = mdp.discount is None and self.average_if_no_discount
        return self.horizon is None and (self.average or by_default)

    def __call__(
        self,
        mdp: jaxdp.MDP,
        initial_values: Numbers | None = None,
        initial_policy: Numbers | None = None,
        strict: bool = True,
    ) -> jaxdp.Solution:
        if self.must_end and not is_traced(mdp.discount) and mdp.discount != 1:
            raise ValueError("--must-end needs --discount 1")
        if mdp.discount is None:
            refuse({"--rtol": self.rtol}, "needs a discount; give --discount")
        if mdp.discount is None and not self.is_average(mdp):
            advice = "which is 1 for a plain sum" if self.horizon else "or --average"
            raise ValueError(f"this model has no discount; give --discount, {advice}")
        if self.horizon is not None:
            return jaxdp.solve_finite(
                mdp, self.horizon, tol=self.tol, temperature=self.temperature, strict=strict
            )
        solve = functools.partial(jaxdp.solve, rtol=self.rtol, must_end=self.must_end)
        if self.is_average(mdp):
            start = None if self.find_start is None else self.find_start(mdp)
            solve = functools.partial(jaxdp.solve_average, start=start)
        return solve(
            mdp,
            METHODS[self.method],
            tol=self.tol,
            temperature=self.temperature,
            initial_values=initial_values,
            initial_policy=initial_policy,
            strict=strict,
        )

    def even_if_hopeless(self, mdp: jaxdp.MDP) -> jaxdp.Solution:
        """Solve a model in which it is an answer, not a mistake, that no state can end."""
        if self.horizon is not None or self.is_average(mdp):
            return self(mdp)
        found = self(mdp, strict=False)
        hopeless = ((found.values.ravel() == -jnp.inf) | mdp.terminal).all()
        hopeless &= (found.status == jaxdp.Status.UNBOUNDED.value) & ~mdp.terminal.all()
        status = jnp.where(hopeless, 0, found.status)
        raise_on_failure(status, mdp, found)
        return found._with(values=nan_where(found.values, status != 0), status=status)
