"""`jaxdp sensitivity`: which parameters matter most, from the gradient of the start's value."""

import numbers

import jax
import numpy as np

import jaxdp
from jaxdp.backend.interruption import interruptibly
from jaxdp.backend.shapes import Scalar
from jaxdp.batch.keywords import declared_static, derived_sizes, keywords_for
from jaxdp.cli import outputs
from jaxdp.cli.baseline import objective
from jaxdp.cli.question import Question
from jaxdp.cli.wording import named_state, note
from jaxdp.model.names import defaults_of


def sensitivity(
    question: Question, out: outputs.TableFile = None, picture: outputs.PictureFile = None
) -> None:
    """Rank the parameters by their effect on the value of the start."""
    outputs.check_outputs(out, picture, *question.sources)
    mdp = question.model()
    start, legend = question.start_in(mdp), question.legend_of(mdp)
    # Sizes that follow from the parameters cannot follow them once those are traced.
    question.fixed = keywords_for(question.build, question.fixed)
    question.fixed |= derived_sizes(question.build, question.fixed, {})
    parameters = _real_parameters(question)

    def start_value(parameters: dict[str, Scalar]) -> Scalar:
        model = question.model(parameters)
        solution = question.solver(model, params=question.fixed | parameters)
        return legend.sign * objective(model, solution)[start]

    run = jax.jit(jax.value_and_grad(start_value))
    value, gradient = interruptibly(lambda: jax.device_get(run(parameters)))
    if np.isnan(value):
        question.solver(mdp)  # Raises, with the cause.
    if np.isinf(value):
        raise jaxdp.SolveError(
            f"the start's {legend.value_noun} is {value}, which has no derivative: "
            f"{legend.dead_end}; give another --start, or a discount below 1"
        )
    # Adding 0 turns -0 into 0.
    slope = {name: float(gradient[name]) + 0.0 for name in parameters}
    size = abs(float(value)) or np.nan
    elasticity = {name: parameters[name] * slope[name] / size + 0.0 for name in parameters}
    names = sorted(slope, key=lambda x: tuple(-np.nan_to_num(np.abs([elasticity[x], slope[x]]))))

    columns = {"setting": parameters, "derivative": slope, "elasticity": elasticity}
    table: outputs.Table = {"parameter": list(names)}
    table |= {header: [column[name] for name in names] for header, column in columns.items()}
    meanings = {
        "start_value": f"{value:.10g}: from the start, {legend.value}",
        "derivative": "the change in start_value for each unit that the parameter rises. It is "
        "0 for a threshold that acts in whole steps, whose effect jaxdp sweep shows",
        "elasticity": "the change in start_value, in percent of its size, if the parameter grows "
        "by 1 percent. Both hold for small changes",
    }
    outputs.give_table(question, out, table, meanings, named_state(mdp.states, start))
    if picture:
        with outputs.saving_picture(picture):
            jaxdp.plot.elasticities(elasticity)


def _real_parameters(question: Question) -> dict[str, float]:
    """Each number or entry, such as `requests[0]`, with which the model can be traced."""
    sizes, found = declared_static(question.build) or (), dict[str, float]()
    for name, value in (defaults_of(question.build) | question.fixed).items():
        entries = {} if name in sizes else _real_entries(name, value)
        for variation in question.variations:
            entries = {key: x for key, x in entries.items() if not variation.hides(key)}
        try:
            question.check_traceable(list(entries))
            found |= entries
        except ValueError as error:
            note(f"{name} is left out: {error}.")
    if not found:
        raise ValueError("this problem has no parameter that is a real number")
    return found


def _real_entries(name: str, value: object) -> dict[str, float]:
    entries = {name: value}
    if np.iterable(value) and not isinstance(value, dict | set):
        entries = {f"{name}[{i}]": x for i, x in enumerate(value)}
    reals = ((key, x) for key, x in entries.items() if isinstance(x, numbers.Real))
    return {key: float(x) for key, x in reals if not isinstance(x, bool)}
