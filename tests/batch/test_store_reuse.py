"""When finished variants are reused, solved again or refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdp
from jaxdp.batch.verification import Verifier
from tests.batch.stores import PRIZES, assert_right, files, iterate, lottery, sweep, upgrade

pytest.importorskip("zarr")


def from_scratch(mdp):
    return iterate(mdp)


@pytest.fixture
def checks(monkeypatch):
    """The chunks that are checked against today's model."""
    seen, confirms = [], Verifier.confirms
    monkeypatch.setattr(
        Verifier, "confirms", lambda self, *x: (seen.append(x[0]), confirms(self, *x))[1]
    )
    return seen


def assert_refused(path, cause, build=None, **options):
    before = files(path)
    with pytest.raises(ValueError, match=f"different sweep.*{cause}"):
        sweep(path, build, **options)
    assert files(path) == before


def test_every_chunk_is_checked_once_after_an_upgrade(tmp_path, monkeypatch, writes, checks):
    sweep(tmp_path)
    sweep(tmp_path)
    assert not checks
    upgrade(monkeypatch)
    sweep(tmp_path)
    assert_right(sweep(tmp_path))
    assert len(checks) == len(writes) == len(PRIZES)


@pytest.mark.parametrize("solve", [iterate, from_scratch])
def test_an_edit_to_one_variant_is_refused(tmp_path, monkeypatch, solve):
    def many(build):
        return jaxdp.sweep(build, grid={"prize": np.arange(1.0, 41)}, solve=solve, store=tmp_path)

    many(lottery())
    upgrade(monkeypatch)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=r"stored value of row 2 \(prize=3"):
        many(lottery(bonus=1e-4))
    assert files(tmp_path) == before


def test_a_chunk_is_trusted_only_for_the_program_that_made_it(tmp_path):
    sweep(tmp_path, shard=(1, 2))
    # The edit changes no finished variant, so this sweep may finish the store.
    assert_right(sweep(tmp_path, lottery(bonus=4.0)), [1, 2, 7, 4])
    assert_refused(tmp_path, "value of row 2")


@pytest.mark.parametrize("solve", [iterate, from_scratch])
def test_stored_actions_must_be_best_or_tied(tmp_path, writes, solve):
    sweep(tmp_path, solve=solve)
    assert_refused(tmp_path, "actions", lottery(shares=(0.5, 1.0)), solve=solve)
    # Rounding now favours the second action.
    tied = sweep(tmp_path, lottery(shares=(1 - 1e-15, 1.0)), solve=solve)
    assert (tied.action == 10).all()
    assert len(writes) == len(PRIZES)


def test_renamed_actions_are_noticed(tmp_path):
    sweep(tmp_path, lottery(actions=["all", "half"]))
    assert_refused(tmp_path, "actions", lottery(actions=["half", "all"]))


@pytest.mark.thorough
def test_a_tied_action_that_now_never_ends_is_not_reused(tmp_path):
    def exit_by(action):
        def build(prize=1.0):
            moves = np.zeros((2, 2, 2))
            moves[0, action, 1] = moves[0, 1 - action, 0] = moves[1, :, 1] = 1
            rewards = jnp.zeros((2, 2)).at[0, action].set(prize)
            return jaxdp.MDP(moves, rewards, 1.0, terminal=np.array([False, True]))

        return build

    assert (sweep(tmp_path, exit_by(0), solve=from_scratch).action[:, 0] == 0).all()
    assert (sweep(tmp_path, exit_by(1), solve=from_scratch).action[:, 0] == 1).all()


@pytest.mark.thorough
def test_measures_are_checked_on_the_stored_policy(tmp_path, writes):
    def measure(factor):
        return lambda mdp, solution, given: {"fee": factor * solution.action[0]}

    sweep(tmp_path, measure=measure(1.0))
    assert_refused(tmp_path, "stored fee", measure=measure(2.0))
    assert (sweep(tmp_path, lottery(shares=(1 - 1e-15, 1.0)), measure=measure(1.0)).fee == 10).all()
    assert len(writes) == len(PRIZES)
    np.testing.assert_allclose(sweep(tmp_path, measure=measure(1.00001)).fee, 10.0001, 1e-12)


def test_a_stored_failure_stands_only_if_it_recurs(tmp_path, monkeypatch, writes):
    sweep(tmp_path, lottery(bonus=np.nan), strict=False)
    upgrade(monkeypatch)
    failed = sweep(tmp_path, lottery(bonus=np.nan), strict=False)
    assert failed.converged.values.tolist() == [True, True, False, True]
    assert len(writes) == len(PRIZES)
    assert_right(sweep(tmp_path))
    assert [chunk.start for chunk in writes[len(PRIZES) :]] == [2]
    assert_refused(tmp_path, "status of row 2", lottery(bonus=np.nan))


def test_a_change_of_tolerance_leaves_no_false_or_loose_bound(tmp_path):
    def sticky(second):
        return lambda prize=1.0: jaxdp.MDP(np.eye(2)[:, None], jnp.stack([prize, second]), 0.5)

    def solved(second, tol):
        def solve(mdp):
            return jaxdp.solve(mdp, jaxdp.ValueIteration(), tol=tol)

        result = sweep(tmp_path, sticky(second), solve=solve, keep="value")
        assert (abs(result.value[:, 1] - 2 * second) <= result.error_bound).all()
        assert (result.error_bound <= tol).all()

    solved(0.0, 0.1)
    solved(0.0, 1e-9)
    # This edit is too small for so loose a solve to see.
    solved(-1e-6, 0.1)


@pytest.mark.thorough
def test_a_callback_is_never_taken_on_trust(tmp_path):
    outside = {"factor": 1.0}

    def build(prize=1.0):
        scaled = jax.pure_callback(
            lambda x: np.asarray(x) * outside["factor"], prize, prize, vmap_method="sequential"
        )
        return lottery()(scaled)

    # A callback's thread sees no `enable_x64`.
    options = {"precision": "float32", "solve": from_scratch}
    first = sweep(tmp_path, build, **options).load()
    assert sweep(tmp_path, build, **options).equals(first)
    outside["factor"] = 2.0
    assert_refused(tmp_path, "value", build, **options)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "solve",
    [
        functools.partial(jaxdp.solve_average, method=jaxdp.ValueIteration()),
        functools.partial(jaxdp.solve_finite, horizon=3),
    ],
)
def test_other_criteria_are_checked(tmp_path, monkeypatch, writes, solve):
    options = {"solve": solve, "keep": ["value", "action", "policy"]}
    sweep(tmp_path, **options)
    upgrade(monkeypatch)
    sweep(tmp_path, **options)
    assert len(writes) == len(PRIZES)
    assert_refused(tmp_path, "row 2", lottery(bonus=1.0), **options)
    assert_refused(tmp_path, "actions", lottery(shares=(0.5, 1.0)), **options)


@pytest.mark.thorough
def test_a_store_resumes_whether_or_not_the_model_keeps_its_table(tmp_path, writes):
    def machine(keeps_table):
        def build(prize=1.0):
            def step(state, action, event):
                return event, jnp.where(state == 0, prize / (1 + action), 0.0), 0.5

            return jaxdp.MDP.from_function(
                step, states=2, actions=2, events=2, discount=0.5, store=keeps_table
            )

        return build

    sweep(tmp_path, machine(True), shard=(0, 2))
    assert_right(sweep(tmp_path, machine(False)))
    assert len(writes) == len(PRIZES)


def test_a_store_gains_a_new_measure(tmp_path):
    import zarr

    def measure(mdp, solution, keywords):
        return {"first": solution.values[0]}

    sweep(tmp_path / "s", shard=(0, 2))
    with pytest.raises(ValueError, match="different sweep"):
        sweep(tmp_path / "s", lottery(bonus=1.0), measure=measure)
    zarr.open_group(tmp_path / "s").attrs["note"] = "a user's own"
    result = sweep(tmp_path / "s", measure=measure)
    assert zarr.open_group(tmp_path / "s").attrs["note"] == "a user's own"
    assert_right(result)
    np.testing.assert_allclose(result["first"], 1.5 * PRIZES)
