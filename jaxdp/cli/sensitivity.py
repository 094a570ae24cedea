"""`jaxdp sensitivity`: which parameters matter most, from the gradient of the start's value."""

import dataclasses
import numbers
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxdp.backend.interruption import interruptibly
from jaxdp.batch.keywords import declared_static, derived_sizes, keywords_for
from jaxdp.cli import outputs
from jaxdp.cli.baseline import worth
from jaxdp.cli.pictures import save_picture
from jaxdp.cli.question import Question
from jaxdp.cli.wording import named_state, state_labels
from jaxdp.model.names import defaults_of


def run_sensitivity(question: Question, out: Path | None, picture: Path | None) -> None:
    mdp, build = question.model(), question.problem.build
    start, keywords = question.start_in(mdp), keywords_for(build, question.fixed)
    # Sizes that follow from the parameters cannot follow them once those are traced.
    sizes = derived_sizes(build, keywords, {})
    question = dataclasses.replace(question, fixed=keywords | sizes)
    parameters = _real_parameters(question)
    if not parameters:
        raise ValueError("this problem has no parameter that is a real number")
    legend = question.legend(question.solver.is_average(mdp))

    def value(parameters: dict[str, Array]) -> Array:
        model = question.model(parameters)
        return legend.sign * worth(model, question.solver(model))[start]

    run = jax.jit(jax.value_and_grad(value))
    found, slopes = interruptibly(lambda: jax.device_get(run(parameters)))
    if np.isnan(found):
        question.solver(mdp)  # Raises, with the cause.
    rows = [
        (name, x, float(slopes[name]) + 0.0, _elasticity(x, float(slopes[name]), float(found)))
        for name, x in parameters.items()
    ]
    rows.sort(key=lambda row: (-np.nan_to_num(abs(row[3])), -np.nan_to_num(abs(row[2]))))
    headers = "parameter", "setting", "derivative", "elasticity"
    table = {
        header: list(column)
        for header, column in zip(headers, zip(*rows, strict=True), strict=True)
    }

    meanings = {
        "start_value": f"{found:.10g}: from the start, {legend.value}",
        "derivative": "the change in start_value for each unit that the parameter rises",
        "elasticity": "the change in start_value, in percent of its size, if the parameter grows "
        "by 1 percent. Both hold for small changes",
    }
    where = named_state(mdp.states, state_labels(mdp, start))
    outputs.give(question, outputs.Answers(table, meanings, where, []), out)
    if missing := [name for name, _, slope, _ in rows if not np.isfinite(slope)]:
        print(f"No derivative was found for {', '.join(missing)}.", file=sys.stderr)
    if flat := [name for name, _, slope, _ in rows if slope == 0]:
        print(
            f"A derivative of 0, as for {', '.join(flat)}, may belong to a threshold that acts "
            "in whole steps; jaxdp sweep shows its effect.",
            file=sys.stderr,
        )
    if picture:
        ranked = {name: elasticity for name, *_, elasticity in rows if np.isfinite(elasticity)}
        save_picture(picture, lambda plot: plot.elasticities(ranked))


def _elasticity(setting: float, slope: float, value: float) -> float:
    return setting * slope / abs(value) + 0.0 if value else np.nan


def _real_parameters(question: Question) -> dict[str, float]:
    """Each number or entry, such as `requests[0]`, with which the model can be traced."""
    build, found = question.problem.build, dict[str, float]()
    for name, value in (defaults_of(build) | question.fixed).items():
        entries = {} if name in (declared_static(build) or ()) else dict(_entries(name, value))
        try:
            question.check_traceable(list(entries))
            found |= entries
        except ValueError as error:
            print(f"{name} is left out: {error}.", file=sys.stderr)
    return found


def _entries(name: str, value: Any) -> Iterator[tuple[str, float]]:
    listed = isinstance(value, list | tuple) or np.ndim(value) == 1
    for key, x in [(f"{name}[{i}]", x) for i, x in enumerate(value)] if listed else [(name, value)]:
        if isinstance(x, numbers.Real) and not isinstance(x, bool):
            yield key, float(x)
