"""What every command is asked about: a problem, its fixed parameters, a criterion and a start."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from typer import Argument, Option

from jaxdp import MDP
from jaxdp.backend import is_traced
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.shapes import AnyArray
from jaxdp.batch.keywords import keywords_for
from jaxdp.cli.catalogue import BUILT_IN, FileOptions, find_problem, names_a_table
from jaxdp.cli.settings import read_settings
from jaxdp.cli.solver import Solver
from jaxdp.cli.variations import CycleOption, Variation, WorstOfOption, in_a_cycle
from jaxdp.cli.wording import Legend, State
from jaxdp.io import read_policy

_PROBLEMS = f"{', '.join(BUILT_IN)}, gridworld, FILE.py:FUNCTION, a table, or FILE.umb."


class Question:
    """The options that all commands share, once they are read."""

    def __init__(
        self,
        solver: Solver,
        files: FileOptions,
        name: Annotated[str, Argument(metavar="PROBLEM", help=_PROBLEMS, show_default=False)],
        settings: Annotated[
            list[str] | None,
            Option("--set", metavar="NAME=VALUE", help="Fix a parameter; repeatable."),
        ] = None,
        discount: Annotated[float | None, Option(help="The same as --set discount=...")] = None,
        start: Annotated[
            str | None, Option(metavar="STATE", help="The first state's labels, as in 10,10.")
        ] = None,
        cycle: CycleOption = None,
        worst_of: WorstOfOption = None,
    ) -> None:
        self.name, self.start, self.files = name, start, files
        self.problem = find_problem(name, files)
        self.variations = turns, doubts = (
            Variation("--cycle", cycle or (), self.problem.build),
            Variation("--worst-of", worst_of or (), self.problem.build),
        )
        self.problem = in_a_cycle(self.problem, turns) if turns else self.problem
        self.build = self.problem.build
        find_start = self._nearest_to_start if start else self._own_start if solver.limit else None
        self.solver = dataclasses.replace(
            solver,
            average_if_no_discount=self.problem.averaged,
            find_start=find_start,
            alternatives=self._alternatives if doubts else None,
        )
        #: The start's label along each axis, once `start_in` has read it.
        self._start_labels: list[np.ndarray] = []
        texts = [*(settings or []), *([] if discount is None else [f"discount={discount}"])]
        self.fixed = read_settings(texts, self.build, files)
        self.check_free(self.fixed)
        self.check_free(doubts.keys, [turns])
        if "discount" in doubts.keys:
            raise ValueError("--worst-of cannot vary the discount")
        values = (text.partition("=")[2].strip() for text in texts)
        #: The files that the problem and its fixed parameters were read from.
        self.sources = [*self.problem.sources, *map(Path, filter(names_a_table, values))]

    def model(self, changes: Mapping[str, object] | None = None) -> MDP:
        mdp = self.build(**keywords_for(self.build, {**self.fixed, **(changes or {})}))
        if not isinstance(mdp, MDP):
            raise ValueError(f"the function must return a jaxdp.MDP, not {type(mdp).__name__}")
        return mdp

    def _alternatives(self, params: Mapping[str, object]) -> list[MDP]:
        return self.variations[1].models(self.build, params or self.fixed)

    def _own_start(self, mdp: MDP) -> State:
        return self.problem.start(mdp)

    def check_free(self, keys: Iterable[str], among: Iterable[Variation] = ()) -> None:
        """Raise `ValueError` if `--cycle` or `--worst-of` overrides one of these parameters."""
        for variation in among or self.variations:
            for key in filter(variation.hides, keys):
                raise ValueError(
                    f"{key} is given by {variation.option}, and again by another option"
                )

    def check_traceable(self, keys: list[str]) -> None:
        """Raise `ValueError` unless these parameters can be varied smoothly, as JAX traces them."""
        try:
            if keys:
                number = jax.ShapeDtypeStruct((), working_dtype())
                jax.eval_shape(self.model, dict.fromkeys(keys, number))
        except (TypeError, IndexError) as error:
            raise ValueError(
                f"JAX cannot trace {', '.join(keys)} as a real number; unless it is a size or an "
                "index, compute with it by jax.numpy, not by NumPy or if"
            ) from error

    def start_in(self, mdp: MDP) -> State:
        start = self.problem.start_of(mdp, self.start)
        if self.start is not None:
            axes = zip(mdp.states.values(), start, strict=True)
            self._start_labels = [np.asarray(labels)[i] for labels, i in axes]
        return start

    def _nearest_to_start(self, mdp: MDP) -> AnyArray:
        """The indices of `--start` in a model whose labels may be traced, and so not readable."""
        arrays, indices = jnp if is_traced(mdp.space) else np, []
        for labels, wanted in zip(mdp.states.values(), self._start_labels, strict=True):
            labels = labels if is_traced(labels) else np.asarray(labels)
            apart = abs(labels - wanted) if labels.dtype.kind == "f" else labels != wanted
            indices.append(apart.argmin())
        return arrays.asarray(indices)

    def policy_from(self, path: Path, mdp: MDP) -> Int[np.ndarray, "*space"]:
        return read_policy(path, mdp, **self.files.reading(path))

    def legend_of(self, mdp: MDP) -> Legend:
        return self.legend(self.solver.is_average(mdp), mdp.durations is not None)

    def legend(self, average: bool, durations: bool) -> Legend:
        problem, solver, terms = self.problem, self.solver, self.problem.terms
        if durations and solver.horizon is None:
            terms = dataclasses.replace(terms, step="unit of time")
        return Legend(
            terms,
            problem.costs,
            average,
            solver.horizon,
            solver.temperature,
            solver.must_end,
            any(solver.risks().values()),
            bool(solver.limit),
        )
