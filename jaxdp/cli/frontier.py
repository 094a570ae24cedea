"""`jaxdp frontier`: what each limit on a metric allows."""

from typing import Annotated

from typer import Option

import jaxdp
from jaxdp.backend.interruption import interruptibly
from jaxdp.cli import outputs
from jaxdp.cli.question import Question
from jaxdp.cli.report import rounded_up
from jaxdp.cli.wording import named_state, refuse


def frontier(
    question: Question,
    metric: Annotated[str, Option(metavar="NAME", help="The metric to trade against the reward.")],
    out: outputs.TableFile = None,
    picture: outputs.PictureFile = None,
) -> None:
    """Find the best reward for every limit on one metric."""
    outputs.check_outputs(out, picture, *question.sources)
    solver = question.solver
    refuse({"--limit": solver.limit, **solver.unlike_limits()}, "does not go with frontier")
    mdp = question.model()
    start, legend = question.start_in(mdp), question.legend_of(mdp)
    solver.check_discount(mdp)
    name = solver.metric_of(mdp, metric)
    curve = interruptibly(lambda: jaxdp.frontier(mdp, name, start, legend.average, tol=solver.tol))

    table: outputs.Table = {
        "limit": curve.usage.tolist(),
        "start_value": (legend.sign * curve.objective + 0.0).tolist(),
        "price": curve.prices.tolist(),
    }
    meanings = {
        "limit": f"on {name}, {legend.metric}. Between two rows, the best is the straight line",
        "start_value": f"from the start, {legend.value}. Both are right to within "
        + rounded_up(float(curve.error_bound)),
        "price": "what each further unit of the limit gains, up to the next row",
    }
    outputs.give_table(question, out, table, meanings, named_state(mdp.states, start))
    if picture:
        with outputs.saving_picture(picture):
            jaxdp.plot.frontier(curve, costs=legend.costs)
