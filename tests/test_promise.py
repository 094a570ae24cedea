"""A slice of scripts/stress.py, and the models that have exposed a fault or a mutation."""

import pytest

from scripts.awkward.trial import Setting, run
from tests.helpers import thorough_except

SLICE = {
    "discounted dense default float64": [],
    "discounted sparse value float32": [],
    "discounted eliminating value float64": [2062],
    "total sparse default float64": [1026, 4105, 13255, 16465],
    "average dense default float64": [10691, 10941, 11546, 13016],
    "finite scipy default float32": [],
    "long_run sparse default float64": [160, 204, 288, 315],
    "total dense short float64": [],
    "uneven dense default float64": [],
    "rates sparse default float32": [],
    "schedule scipy default float32": [],
    "entropic factored default float64": [],
    "l1 eliminating default float64": [],
}
#: Each of these compiles for ten seconds or more.
THOROUGH = {
    "total factored policy float32": [],
    "soft table modified float64": [2786, 12590, 18684],
    "long_run factored default float32": [307, 348, 435],
    "must_end sparse ordered float64": [],
    "reach scipy ordered float64": [],
    "reach factored default float64": [],
    "reach custom default float64": [900028],
    "relative sparse ordered float32": [],
    "relative dense default float64": [259, 283, 411, 457, 657],
    "relative dense passes float64": [],
    "must_end recomputed default float64": [],
    "multichain sparse default float64": [],
    "long_run sparse narrow float32": [],
    "average scipy narrow float64": [],
    "durations sparse default float64": [],
    "periodic factored default float32": [],
    "worst_of recomputed default float64": [],
    "interval sparse default float32": [],
    "limits sparse default float64": [],
    "long_limits dense default float64": [],
}


@pytest.mark.parametrize("words", thorough_except(SLICE, SLICE | THOROUGH))
def test_no_false_certificate_and_no_needless_refusal(words):
    count = 30 if words.startswith(("soft", "entropic", "l1")) else 150
    statuses, faults = run(Setting(*words.split()), [*range(count), *(SLICE | THOROUGH)[words]])
    assert faults == []
    assert statuses["CONVERGED"] > count / 2
