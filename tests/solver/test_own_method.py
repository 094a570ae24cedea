"""A method written outside the package gets the loop, the bound and `history`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp import MDP, Status
from jaxdp.problems import grid_4x3
from tests import oracles
from tests.helpers import assert_certified, error

P, R = oracles.random_model(0)
BEST = oracles.optimal_values(P, R, 0.9)[0]


class Momentum(jaxdp.Method):
    weight: float

    def init(self, bellman, first):
        return first.previous

    def step(self, bellman, last, older):
        values = last.values + self.weight * (last.previous - older)
        return bellman.backup(values, last), last.previous


def method_with(step):
    return type("Own", (jaxdp.Method,), {"step": staticmethod(step)})()


def test_its_settings_are_traced_and_a_poor_one_is_never_wrong():
    def solve(weight):
        return jaxdp.solve(MDP(P, R, 0.9), Momentum(weight), max_steps=200, strict=False)

    batch = jax.vmap(solve)(jnp.array([0.1, 1.2]))
    good, poor = (jax.tree.map(lambda x, i=i: x[i], batch) for i in (0, 1))
    assert_certified(good, BEST)
    assert poor.status == Status.MAX_STEPS
    assert 1 < error(poor, BEST) <= poor.error_bound


def test_history_takes_the_same_steps():
    older = values = np.zeros(12)
    for found in jaxdp.history(MDP(P, R, 0.9), Momentum(0.3), 4).values:
        np.testing.assert_allclose(found, values, atol=1e-12)
        older, values = values, (R + 0.9 * P @ values).max(1) + 0.3 * (values - older)


@pytest.mark.thorough
def test_it_serves_the_other_criteria():
    assert jaxdp.solve(grid_4x3(), Momentum(0.1)).values[2, 0] == pytest.approx(0.705308219178)
    P, R = oracles.random_model(1, states=5)
    gain = jaxdp.solve_average(MDP(P, R), Momentum(0.1)).gain
    np.testing.assert_allclose(gain, oracles.best_gain(P, R), atol=1e-6)


def test_a_step_that_does_nothing_runs_out():
    idle = method_with(lambda bellman, last, memory: (last, memory))
    solution = jaxdp.solve(MDP(P, R, 0.9), idle, max_steps=9, strict=False)
    assert (solution.status, solution.steps) == (Status.MAX_STEPS, 9)
    assert error(solution, BEST) <= solution.error_bound


@pytest.mark.thorough
def test_mistakes_are_named():
    mdp = MDP(P, R, 0.9)
    with pytest.raises(TypeError, match=r"abstract method '?step"):
        jaxdp.Method()
    with pytest.raises(TypeError, match=r"Own.step must return \(iterate, memory\)"):
        jaxdp.solve(mdp, method_with(lambda bellman, last, memory: (last.values, memory)))
    for message, step in {
        "laid out as init": lambda b, last, _: (b.backup(last.values, last), last.values),
        r"backup\(values, last\)": lambda b, last, _: (b.backup(b.evaluate(last), last), ()),
        r"evaluate\(last\); it": lambda b, last, _: (b.improve(b.evaluate(last.policy)), ()),
        "given Iterate": lambda b, last, _: (b.improve(last), ()),
    }.items():
        with pytest.raises(TypeError, match=message):
            jaxdp.solve(mdp, method_with(step))
    with pytest.raises(ValueError, match="shape"):
        jaxdp.solve(mdp, method_with(lambda b, last, _: (b.backup(last.values[:, None], last), ())))


@pytest.mark.parametrize("run", ["solve", "history", "discount 1"])
def test_one_step_of_policy_iteration_serves_all(run, monkeypatch):
    class Reached(Exception):
        pass

    def step(*arguments):
        raise Reached

    monkeypatch.setattr(jaxdp.PolicyIteration, "step", step)
    # A shape that no other test has compiled.
    mdp = MDP(np.full((37, 1, 37), 1 / 37), np.ones(37), 0.5, terminal=np.arange(37) == 0)
    runs = {
        "solve": lambda: jaxdp.solve(mdp, jaxdp.PolicyIteration()),
        "history": lambda: jaxdp.history(mdp, jaxdp.PolicyIteration(), 1),
        "discount 1": lambda: jaxdp.solve(mdp.replace(discount=1)),
    }
    with pytest.raises(Reached):
        runs[run]()
