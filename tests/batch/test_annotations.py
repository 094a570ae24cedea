"""A script's annotations may name what only its type checker imports."""

from typing import TYPE_CHECKING

import numpy as np

import jaxdp

if TYPE_CHECKING:
    from nowhere import Absent


def test_a_form_may_name_them():
    class Still(jaxdp.Form):
        size: Absent = jaxdp.static()

        @property
        def shape(self):
            return self.size, 1

        def expect(self, values):
            return values[:, None]

    np.testing.assert_allclose(jaxdp.solve(jaxdp.MDP(Still(2), [1, 2], 0.5)).values, [2, 4])


def test_annotations_are_never_evaluated():
    def transition(state: Absent, action: Absent, event: Absent) -> Absent:
        return state, 1.0 * action, 1.0

    def build(discount: Absent = 0.5) -> Absent:
        return jaxdp.MDP.from_function(transition, states=1, actions=2, events=1, discount=discount)

    def solve(mdp: Absent) -> Absent:
        return jaxdp.solve(mdp)

    def measure(mdp: Absent, solution: Absent, keywords: Absent) -> Absent:
        return {"twice": 2 * solution.values[0]}

    results = jaxdp.sweep(build, grid={"discount": [0.5, 0.75]}, solve=solve, measure=measure)
    np.testing.assert_allclose(results.twice, [4, 8], atol=1e-5)
