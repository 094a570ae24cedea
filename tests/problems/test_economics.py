import itertools

import numpy as np
import pytest
from scipy import stats

import jaxdp
from jaxdp.problems import lost_sales, perishable, savings
from tests import oracles
from tests.helpers import METHODS, assert_certified


# Zipkin (2008), "Old and new methods for lost-sales inventory systems".
@pytest.mark.parametrize(("lead_time", "costs"), [(2, (4.40, 7.66)), (4, (4.73, 8.89))])
def test_zipkins_costs(lead_time, costs):
    for penalty, cost in zip((4, 19), costs, strict=True):
        mdp = lost_sales(lead_time, penalty=penalty, max_stock=38, max_order=11)
        assert -jaxdp.solve_average(mdp).gain == pytest.approx(cost, abs=0.005)


@pytest.mark.parametrize(("lead_time", "demand"), [(1, "geometric"), (3, "poisson")])
def test_lost_sales_against_enumeration(lead_time, demand):
    law = stats.poisson(1.5) if demand == "poisson" else stats.geom(1 / 2.5, loc=-1)
    shape = (6, *[3] * (lead_time - 1))
    P, R = np.zeros((*shape, 3, *shape)), np.zeros((*shape, 3))
    for (stock, *due), (wanted, chance) in itertools.product(
        np.ndindex(R.shape), enumerate(law.pmf(range(90)))
    ):
        left = max(stock - wanted, 0)
        P[stock, *due, min(left + due[0], 5), *due[1:]] += chance
        R[stock, *due] -= chance * (left + 4 * max(wanted - stock, 0))
    mdp = lost_sales(lead_time, 1.5, max_stock=5, max_order=2, demand=demand, discount=0.9)
    best = oracles.optimal_values(P.reshape(R.size // 3, 3, -1), R.reshape(-1, 3), 0.9)[0]
    assert_certified(jaxdp.solve(mdp, METHODS["modified"]), best)


@pytest.mark.parametrize(
    ("life", "lead_time", "issuing"), [(1, 2, "lifo"), (2, 1, "lifo"), (3, 2, "fifo")]
)
def test_perishable_against_enumeration(life, lead_time, issuing):
    chances = np.diff(stats.gamma.cdf(np.arange(20) + 0.5, 4, scale=0.5), prepend=0, append=1)
    shape = (3,) * (life + lead_time - 1)
    P, R = np.zeros((*shape, 3, *shape)), np.zeros((*shape, 3))
    for (*state, order), (unmet, chance) in itertools.product(
        np.ndindex(R.shape), enumerate(chances)
    ):
        due, stock = state[: lead_time - 1], state[lead_time - 1 :]
        for age in sorted(range(life), reverse=issuing == "fifo"):
            sold = min(stock[age], unmet)
            stock[age], unmet = stock[age] - sold, unmet - sold
        P[*state, order, order, *due, *stock[:-1]] += chance
        R[*state, order] -= chance * (3 * order + 5 * unmet + 7 * stock[-1] + sum(stock[:-1]))
    mdp = perishable(life, lead_time, issuing, mean_demand=2, max_order=2, max_demand=20)
    best = oracles.optimal_values(P.reshape(R.size // 3, 3, -1), R.reshape(-1, 3), 0.99)[0]
    assert_certified(jaxdp.solve(mdp, METHODS["modified"]), best)


def test_de_moors_policies(reference):
    for case in reference("inventory_perishable")["cases"]:
        solution = jaxdp.solve(perishable(issuing=case["issuing"]))
        assert np.array_equal(solution.action[:9, :9], case["published_policy"])
        assert_certified(solution, case["quantecon_values"])


def test_savings_against_quantecon():
    import quantecon

    chain = quantecon.tauchen(7, 0.9, 0.1)
    wealth, income = np.linspace(0.01, 5, 20), np.exp(chain.state_values)
    consumption = ((1.01 * wealth[:, None] + income).reshape(-1, 1) - wealth).clip(1e-300)
    R = np.where(consumption > 1e-300, -1 / consumption, -np.inf)
    P = np.einsum("w,av,yz->wyavz", np.ones(20), np.eye(20), chain.P).reshape(140, 20, 140)
    peer = quantecon.markov.DiscreteDP(R, P, 0.98).solve("policy_iteration")
    mdp = savings(20, 7)
    solution = jaxdp.solve(mdp)
    assert_certified(solution, peer.v)
    np.testing.assert_allclose(solution.action.ravel(), wealth[peer.sigma])
    np.testing.assert_allclose(mdp.states["income"], income)
