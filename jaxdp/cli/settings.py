"""The syntax of the options' values."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdp.batch.keywords import declared_static
from jaxdp.cli.catalogue import Builder, FileOptions, names_a_table
from jaxdp.io import cells, read_histograms
from jaxdp.io.histograms import as_parameter
from jaxdp.io.scenarios import default_for
from jaxdp.model.names import defaults_of, find_name, split_key, unknown_name

#: The values that a swept parameter takes.
type Points = list[object] | np.ndarray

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


def read_amounts(option: str, texts: Iterable[str], example: str) -> dict[str, float]:
    """Each `NAME=NUMBER`."""
    found: dict[str, float] = {}
    for text in texts:
        name, _, amount = (part.strip() for part in text.partition("="))
        if not name or "," in amount or not cells.is_number(amount):
            raise ValueError(f"{option} takes NAME=NUMBER, such as {example}, not {text!r}")
        if name.casefold() in map(str.casefold, found):
            raise ValueError(f"{option} gives {name} twice")
        found[name] = cells.number(amount)
    return found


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
