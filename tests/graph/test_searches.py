"""The sequential algorithms, against SciPy's."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxdp import MDP, Sparse
from jaxdp.graph import chains
from jaxdp.graph.block_solver import Aim
from jaxdp.graph.interior import Capacity
from jaxdp.graph.ledger import Problem
from jaxdp.graph.listing import Listing
from jaxdp.graph.ordered import find_structure, solve_in_order
from jaxdp.io import to_scipy
from tests.chains import walk

SIZE = 211


def random_chain(seed):
    """Mostly short steps, so that there are components of many sizes."""
    rng = np.random.default_rng(seed)
    steps = rng.integers(-2, 4, (SIZE, 1, 3)) * rng.choice([1, 30], (SIZE, 1, 3), p=[0.97, 0.03])
    chances = rng.random(steps.shape) * (rng.random(steps.shape) < [1, 0.6, 0.2])
    successors = rng.permutation(SIZE)
    successors = successors[(np.argsort(successors)[:, None, None] + steps) % SIZE]
    form = Sparse(successors, chances / chances.sum(2, keepdims=True))
    return MDP(form, 1.0 * (rng.random(SIZE) < 0.05), 1)


@pytest.mark.parametrize("seed", range(8))
def test_components_come_in_order_and_only_if_they_reach_a_reward(seed):
    mdp = random_chain(seed)
    graph, found = to_scipy(mdp), find_structure(mdp.pairs, None, False)
    labels = csgraph.connected_components(graph, connection="strong")[1]
    reaches = np.isfinite(csgraph.shortest_path(graph, unweighted=True))
    order, stop = np.asarray(found.order[: found.size]), np.asarray(found.stop)
    assert sorted(order) == np.flatnonzero(reaches @ (mdp.rewards[:, 0] > 0)).tolist()
    start = 0
    while start < len(order):
        members = order[start : stop[start]]
        assert sorted(members) == np.flatnonzero(labels == labels[members[0]]).tolist()
        assert not reaches[np.ix_(members, order[stop[start] :])].any()
        start = stop[start]
    closed = chains.closed_classes(mdp.pairs)[0]
    assert closed.tolist() == (reaches <= reaches.T).all(1).tolist()


@pytest.mark.mostly_thorough
@pytest.mark.parametrize("transposed", [False, True])
def test_elimination_solves_a_chains_equation(transposed):
    for seed in range(8):
        mdp, b = random_chain(seed), np.random.default_rng(seed).normal(size=SIZE)
        system = sparse.eye_array(SIZE) - 0.99 * to_scipy(mdp)
        found = chains.Leaking.of(mdp.pairs, 0.99).solve(jnp.asarray(b), transposed)
        truth = linalg.spsolve((system.T if transposed else system).tocsc(), b)
        assert found.complete
        np.testing.assert_allclose(found.solution, truth, atol=1e-11)
    assert not chains.Leaking.of(mdp.pairs, 1.0).solve(jnp.asarray(b), transposed).complete


def test_a_queue_is_seen_to_be_narrow_however_it_is_numbered():
    order = np.random.default_rng(0).permutation(SIZE)
    outline = walk(SIZE, 0.4, order=order)._outline()
    assert outline.is_narrow
    assert outline.cycles.largest == len(outline.cycles.trapped) == SIZE
    rng = np.random.default_rng(1)
    form = Sparse(rng.integers(SIZE, size=(SIZE, 1, 3)), np.full((SIZE, 1, 3), 1 / 3))
    assert not MDP(form, np.zeros(SIZE))._outline().is_narrow


@pytest.mark.thorough
def test_no_loop_copies_an_array():
    """Each such copy would make the time grow with the square of the size."""
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((2 * SIZE, SIZE), density=0.01, rng=rng).tolil()
    matrix[:, 0], matrix[0, :] = 1, 1
    mdp = MDP(Sparse.from_scipy(matrix.multiply(1 / matrix.sum(1)[:, None]), 2), np.ones(SIZE), 1)
    table, structure = mdp.pairs, find_structure(mdp.pairs, None, False)
    problem = Problem(Listing.of(table), table.rewards, 0.9, mdp.facts.terms, None, False, True)
    capacity, aim = Capacity(SIZE, 2 * SIZE, 9 * SIZE), Aim(1e-6, 0.0, 1.0, 100, 200.0)
    for lowered in (
        find_structure.lower(table, None, False),
        solve_in_order.lower(problem, structure, aim, 0, capacity),
    ):
        copies = re.findall(r'\[\d{3,}\]\S* copy\(.*op_name="([^"]*)', lowered.compile().as_text())
        assert [place for place in copies if "while" in place] == []
