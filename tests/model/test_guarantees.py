"""A model is what it was given as: later changes do not reach it, and its form is linear."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxdp
from jaxdp import MDP, Factored, Sparse, Status
from tests import oracles
from tests.helpers import METHODS

P, R = oracles.random_model(0, forbid=0)


def shareable(array):
    """A copy that starts at a multiple of 64 bytes, so that XLA uses its memory as it is."""
    array = np.asarray(array)
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


class Permuted(jaxdp.Form):
    order: jax.Array

    @property
    def shape(self):
        return 12, 3

    def expect(self, values):
        return values[self.order]


@pytest.mark.parametrize("wrap", [lambda x: x, jax.device_put], ids=["numpy", "jax"])
def test_changing_the_callers_arrays_changes_nothing(wrap):
    buffers = []

    def given(array):
        buffers.append(shareable(array))
        return wrap(buffers[-1])

    targets = np.arange(36, dtype=np.int32).reshape(12, 3) % 12
    forms = [
        given(P),
        Sparse(given(targets[..., None]), given(np.ones((12, 3, 1))), given(P[..., :1] > 0.1)),
        Factored(given(targets), [given(P[:, 0])]),
        Permuted(given(targets)),
    ]
    options = {
        "discount": given(0.9),
        "states": {"x": given(np.arange(12.0))},
        "actions": given([1.0, 2.0, 4.0]),
        "metrics": {"plain": given(R), "lazy": Partial(jnp.abs, given(R))},
    }
    models = [MDP(form, given(R), terminal=given(R[:, 0] > 0), **options) for form in forms]
    models.append(MDP(P, R).replace(**options))
    table = given(R[:, 0])
    models.append(
        MDP.from_function(
            lambda x, a, e: (x, jnp.asarray(table)[x.astype(int)], 1),
            events=1,
            store=False,
            **options,
        )
    )
    before = jax.tree.map(np.array, models)
    for buffer in buffers:
        buffer[...] = 0
    np.asarray(models[0].states["x"]).fill(0)
    jax.tree.map(np.testing.assert_array_equal, jax.tree.map(np.array, models), before)


def form_of(expect, rows=P):
    class Own(jaxdp.Form):
        rows: jax.Array

        @property
        def shape(self):
            return self.rows.shape[:2]

        def expect(self, values):
            return expect(self.rows, values)

    return Own(rows)


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(
    "expect",
    [
        lambda rows, v: (rows @ jnp.maximum(v, 1e-9) ** -4.0) ** -0.25,
        lambda rows, v: -jax.nn.logsumexp(-1e-6 * v, b=rows, axis=-1) / 1e-6,
        lambda rows, v: jnp.minimum(rows @ v, rows[::-1] @ v),
        lambda rows, v: rows @ v.clip(-1e6, 1e6),
        lambda rows, v: rows @ v.astype(jnp.float32),
    ],
    ids=["power mean", "entropic", "worst of two", "clipped", "single precision"],
)
def test_a_form_that_is_not_linear_is_refused(expect):
    with pytest.raises(ValueError, match="not linear in the values"):
        MDP(form_of(expect), R, 0.9)


def test_a_cast_to_float32_is_seen_at_any_size():
    rows = np.random.default_rng(0).dirichlet(np.ones(100), (100, 1))
    with pytest.raises(ValueError, match="full precision"):
        MDP(form_of(lambda rows, v: rows @ v.astype(jnp.float32), rows), np.ones(100))


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        (lambda rows, v: (rows @ v)[:, 0], r"shape \(12, 3\)"),
        (lambda rows, v: (rows @ v).astype(jnp.float32), "not float32"),
        (lambda rows, v: np.dot(P, v), "jax.numpy"),
    ],
)
def test_mistakes_in_a_form_are_named(expect, message):
    with pytest.raises(ValueError, match=message):
        MDP(form_of(expect), R)


def test_a_form_by_fft_takes_only_possible_steps():
    def expect(rows, values):
        return jnp.fft.irfft(jnp.fft.rfft(values) * jnp.fft.rfft(rows[0, 0]).conj(), 30)[:, None]

    steps = np.broadcast_to(np.pad([0.2, 0.5, 0.3], (0, 27)), (30, 1, 30))
    path = jaxdp.simulate(MDP(form_of(expect, steps), np.ones(30)), 0, jax.random.key(0), 0, 300)
    assert set(np.diff(path.states) % 30) == {0, 1, 2}


def test_a_traced_form_that_is_not_linear_fails():
    def solve(rows):
        form = form_of(lambda rows, v: rows @ jnp.abs(v), rows)
        return jaxdp.solve(MDP(form, R, 0.9), METHODS["value"])

    assert jax.jit(solve)(P).status == Status.INVALID_FORM


@pytest.mark.parametrize("states", [12, 400])
def test_a_negative_probability_in_ones_own_form_is_refused(states):
    rows = np.eye(states)[:, None].copy()
    rows[7, 0, 6:9] = -0.01, 0.51, 0.5
    with pytest.raises(ValueError, match="state 7, action 0: a probability is negative"):
        MDP(form_of(jnp.dot, rows), np.ones(states), 0.9)
