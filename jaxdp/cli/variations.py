"""Parameters that take several values within one solve: in turn, or as nature chooses."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Annotated

from typer import Option

import jaxdp
from jaxdp.batch.keywords import Keywords, keywords_for
from jaxdp.cli.catalogue import Builder, Problem
from jaxdp.cli.settings import read_ranges
from jaxdp.model.periodic import without_phase

CycleOption = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUES",
        help="A value for each step of a cycle, such as the days of a week; repeatable.",
    ),
]
WorstOfOption = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUES", help="Plan for the worst of these at every step; repeatable."),
]
_MOST_VALUES = 1000


class Variation:
    """The values of one such option. Several parameters change together."""

    def __init__(self, option: str, texts: Iterable[str], build: Builder) -> None:
        self.option, self.texts = option, list(texts)
        self._columns = read_ranges(self.texts, build, option)
        counts = {key: len(values) for key, values in self._columns.items()}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} for {key}" for key, count in counts.items())
            raise ValueError(f"{option} needs as many values for each parameter, not {found}")
        if max(counts.values(), default=0) > _MOST_VALUES:
            raise ValueError(f"{option} takes at most {_MOST_VALUES:,} values")

    def __bool__(self) -> bool:
        return bool(self._columns)

    @property
    def keys(self) -> list[str]:
        return list(self._columns)

    def hides(self, key: str) -> bool:
        """Whether it overrides this parameter or entry."""
        return any(key == own or key.startswith(f"{own}[") for own in self._columns)

    def models(self, build: Builder, keywords: Mapping[str, object]) -> list[jaxdp.MDP]:
        rows = zip(*self._columns.values(), strict=True)
        changes = (dict(zip(self._columns, row, strict=True)) for row in rows)
        return [build(**keywords_for(build, {**keywords, **change})) for change in changes]


def in_a_cycle(problem: Problem, cycle: Variation) -> Problem:
    """The problem with a first state axis for the cycle's phase."""

    @functools.wraps(problem.build)
    def build(**keywords: Keywords) -> jaxdp.MDP:
        return jaxdp.periodic(cycle.models(problem.build, keywords))

    return dataclasses.replace(
        problem, build=build, start=lambda mdp: (0, *problem.start(without_phase(mdp)))
    )
