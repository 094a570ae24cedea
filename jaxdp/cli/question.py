"""What every command is asked about: a problem, its fixed parameters, a criterion and a start."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdp import MDP
from jaxdp.backend.arrays import working_dtype
from jaxdp.batch.keywords import keywords_for
from jaxdp.cli.catalogue import FileOptions, Problem
from jaxdp.cli.settings import Solver
from jaxdp.cli.wording import Legend
from jaxdp.io import read_policy


@dataclasses.dataclass(frozen=True)
class Question:
    #: As it was typed.
    name: str
    problem: Problem
    fixed: dict[str, Any]
    solver: Solver
    #: The text of `--start`.
    start: str | None
    files: FileOptions
    #: The files that the problem and its fixed parameters were read from.
    sources: tuple[Path, ...]

    def model(self, changes: dict[str, Any] | None = None) -> MDP:
        build = self.problem.build
        mdp = build(**keywords_for(build, self.fixed | (changes or {})))
        if not isinstance(mdp, MDP):
            raise ValueError(f"the function must return a jaxdp.MDP, not {type(mdp).__name__}")
        return mdp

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

    def start_in(self, mdp: MDP) -> tuple[int, ...]:
        return self.problem.start_of(mdp, self.start)

    def policy_from(self, path: Path, mdp: MDP) -> np.ndarray:
        return read_policy(path, mdp, **self.files.reading(path))

    def legend(self, average: bool) -> Legend:
        problem, solver = self.problem, self.solver
        return Legend(problem.terms, problem.costs, average, solver.horizon, solver.temperature)
