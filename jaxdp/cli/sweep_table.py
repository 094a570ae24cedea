"""A sweep's results as a table, with the meanings of its columns, and as a picture."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import jaxdp
from jaxdp import Status
from jaxdp.batch.job import RESERVED
from jaxdp.batch.layout import plain_labels
from jaxdp.batch.plan import Plan
from jaxdp.batch.run import Sweep, cause_of
from jaxdp.cli import outputs
from jaxdp.cli.figures import start_actions
from jaxdp.cli.outputs import Table
from jaxdp.cli.report import in_one_line
from jaxdp.cli.wording import Legend

#: This many failed scenarios are built again to name their faults. The rest get general advice.
_EXPLAINED = 1000
#: If the problem was given in costs, these columns change their sign, and take these names.
_AS_COSTS = {"start_value": "start_value", "reward": "cost", "gain": "average_cost"}


def result_columns(sweep: Sweep, results: xr.Dataset, legend: Legend) -> Table:
    """The columns of results, in their order: the start's, the long run's, the baseline's."""
    groups = sweep.plan.group_of(np.arange(sweep.plan.size)).tolist()
    names = [sweep.jobs[group].action_names for group in groups]
    found: Table = {"start_value": [], "start_action": start_actions(results, names)}
    keys = [key for key in map(str, results) if key == "gain" or key not in RESERVED]
    keys = [key for key in keys if key != "objective" or not legend.has_limits]
    for key in sorted(keys, key=lambda key: (key.startswith("baseline_"), key != "reward", key)):
        column = results[key].to_numpy().ravel()
        if legend.costs and key in _AS_COSTS:
            key, column = _AS_COSTS[key], 0 - column
        if key == "baseline_states_differing":
            found[key] = [int(x) if x == x else x for x in column.tolist()]
        elif not key.startswith("start_action"):
            found[key] = column.tolist()
    return found


def column_meanings(
    found: Table, legend: Legend, metrics: dict[str, str], loss_is_worst: bool
) -> dict[str, str]:
    """What each column means. `metrics` has the problem's descriptions of its metrics."""
    step = legend.terms.step
    where = "from the state where that is most" if loss_is_worst else "from the start"
    loss = f"a {step} in the long run" if legend.average else f"in all, discounted, {where}"
    known = {
        "error_bound": "start_value is within this of the truth",
        "start_value": f"from the start, {legend.value}",
        "start_action": legend.action,
        **dict.fromkeys(["gain", "average_cost"], "the same as start_value"),
        "baseline_loss": f"what keeping the baseline loses against the best policy {loss}",
        "baseline_loss_per_step": f"its loss on an average {step} in the long run, not "
        "discounted; negative if the baseline does better there by doing worse sooner",
        "baseline_states_differing": "the states in which the two take different actions",
    }
    for name in found.keys() if legend.has_limits else ():
        metric, _, figure = name.rpartition("_")
        if figure == "usage":
            known[name] = f"what the policy uses of the limit on {metric}, {legend.metric}"
        elif figure == "price":
            known[name] = f"what one more unit of the limit on {metric} would gain"
    average = f"on an average {step} of the best policy's long run, not discounted"
    for name in found.keys() - known:
        text = metrics.get(name, f"the {name}")
        known[name] = f"{average}: {text[:1].lower()}{text[1:].rstrip('.')}"
    return {name: known[name] for name in ("error_bound", *found)}


def whole_table(plan: Plan, results: xr.Dataset, found: Table, carried: Table) -> Table:
    """The parameters, the status, the figures `found`, and the scenarios' other columns."""
    places = np.unravel_index(np.arange(plan.size), plan.shape)
    statuses = results["status"].to_numpy().ravel()
    table: Table = {}
    if _is_named(plan):
        table["name"] = np.asarray(plan.index)[places[0]].tolist()
    for column in plan.columns:
        values = column.values
        listed = values if values.ndim == 1 and values.dtype != object else plain_labels(values)
        table[column.key] = listed[places[column.axis]].tolist()
    words = {status.value: status.name.lower() for status in Status}
    table["status"] = [words[status] for status in statuses.tolist()]
    table |= {"error_bound": results["error_bound"].to_numpy().ravel().tolist()} | found

    table["cause"] = [""] * plan.size
    for count, row in enumerate(np.flatnonzero(statuses).tolist()):
        status = Status(statuses[row])
        cause = cause_of(plan, row, status) if count < _EXPLAINED else status.advice
        if status is Status.NAN_MEASURE:
            cause = _missing_figure(next((k for k, x in found.items() if x[row] != x[row]), ""))
        table["cause"][row] = in_one_line(cause)
    for header, cells in carried.items():
        while header.casefold() in map(str.casefold, table):
            header += " (given)"
        table[header] = [cells[row] for row in places[0].tolist()]
    return table


def _missing_figure(name: str) -> str:
    """Why a scenario that was solved lacks this figure."""
    if name == "start_value":
        return "--start is not one of this scenario's states"
    if name == "baseline_loss":
        return "the baseline does not fit this scenario's states and actions, or its solve failed"
    return "the policy mixes too slowly for its long-run figures to be proved, or a metric is NaN"


def _is_named(plan: Plan) -> bool:
    return plan.index is not None and plan.index.name == "name"


def draw(path: Path, plan: Plan, table: Table, found: Table) -> None:
    over = [column.key for column in plan.columns]
    if _is_named(plan) and len(plan.shape) <= 2:
        over = ["name", *plan.dims[1:]]
    repeats = ("gain", "average_cost", "baseline_states_differing")
    shown = [name for name in found if name not in repeats]
    frame = pd.DataFrame({name: table[name] for name in (*over, *shown)})
    with outputs.saving_picture(path):
        jaxdp.plot.sweep(frame, shown, over)
