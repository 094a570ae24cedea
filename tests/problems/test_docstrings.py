"""`jaxdp problems NAME` shows what the docstrings say of each parameter and metric."""

import inspect
import re

import pytest

from jaxdp import problems

#: Small models of the problems that have metrics.
WITH_METRICS = {
    "car_rental": {"max_cars": 4, "max_move": 2},
    "lost_sales": {},
    "perishable": {},
    "savings": {"wealth_points": 3, "income_points": 2},
}
PROBLEMS = [
    name
    for name in problems.__all__
    if inspect.signature(getattr(problems, name)).return_annotation.__name__ == "MDP"
]


def entries(name, section):
    body = inspect.getdoc(getattr(problems, name)).partition(f"\n{section}:\n")[2].split("\n\n")[0]
    return dict(re.findall(r"^    (\w+): (.+)", body, re.MULTILINE))


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_parameter_has_an_entry(name):
    found = entries(name, "Args")
    assert list(found) == list(inspect.signature(getattr(problems, name)).parameters)
    assert not any("Likewise" in text for text in found.values())


@pytest.mark.parametrize("name", WITH_METRICS)
def test_each_metric_has_an_entry(name):
    mdp = getattr(problems, name)(**WITH_METRICS[name])
    assert set(entries(name, "Metrics")) == set(mdp.lazy_metrics)
