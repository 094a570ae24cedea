"""A model's tuning follows the device that holds it."""

import jax
import numpy as np
import pytest

import jaxdp
from jaxdp.backend import tuning
from jaxdp.backend.tuning import ACCELERATOR, CPU, Tuning
from tests import forms, oracles

P, R = oracles.random_model(0)
VALUE = jaxdp.ValueIteration()


@pytest.fixture(autouse=True)
def on_a_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("these tests start from arrays on a CPU")


def tunings(mdp):
    nodes = jax.tree.leaves(mdp, is_leaf=lambda node: isinstance(node, Tuning))
    return {node for node in nodes if isinstance(node, Tuning)}


def test_a_model_on_the_cpu_is_tuned_for_it_whatever_the_default_device(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    held = jax.device_put(P)
    by_function = jaxdp.MDP.from_function(
        lambda s, a, e: (e, 1, held[s, a, e]), states=12, actions=3, events=12
    )
    assert tunings(by_function) == tunings(jaxdp.MDP(held, R)) == {CPU}
    # NumPy's arrays are bound for the default device, but these end up on the CPU.
    moved = jaxdp.MDP(P, R)
    assert tunings(moved) == {ACCELERATOR}
    assert tunings(moved.for_solving()) == {CPU}


@pytest.mark.parametrize("form", forms.FORMS)
def test_every_part_takes_the_accelerators_tuning(form, accelerator_tuning):
    assert tunings(forms.build(form, forms.THETA, 0.9)) == {ACCELERATOR}


def test_each_tuning_has_its_own_program(monkeypatch, compilations):
    # No other test solves this shape, so the first solve with each tuning must compile.
    form = jaxdp.Sparse(np.indices((7, 2, 5))[2], np.full((7, 2, 5), 0.2))
    mdp = jaxdp.MDP(form, np.ones(7), 0.5)

    def compiles():
        compilations.clear()
        np.testing.assert_allclose(jaxdp.solve(mdp, VALUE).values, 2, atol=1e-5)
        return bool(compilations)

    assert compiles()
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        assert not compiles()
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "CPU", ACCELERATOR)
        assert tunings(mdp.for_solving()) == {ACCELERATOR}
        assert compiles()
    assert not compiles()
