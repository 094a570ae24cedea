import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdp
from jaxdp.problems import lost_sales, lost_sales_caps, perishable, savings
from jaxdp.problems.distributions import rounded_gamma
from tests import oracles
from tests.helpers import METHODS, assert_certified


# Zipkin (2008), "Old and new methods for lost-sales inventory systems".
@pytest.mark.mostly_thorough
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


def uncapped_values(law, penalty, discount, most_order=80):
    """At lead time 1, by plain value iteration, with far more room than any policy uses."""
    stock, wanted = np.arange(200), np.arange(400)
    left = np.maximum(stock[:, None] - wanted, 0)
    costs = (left + penalty * np.maximum(wanted - stock[:, None], 0)) @ law.pmf(wanted)
    leaving = np.array([np.bincount(row, law.pmf(wanted), 200) for row in left])
    arrived, values = np.minimum(stock[:, None] + np.arange(most_order + 1), 199), np.zeros(200)
    for _ in range(300):
        values = discount * (leaving @ values[arrived]).max(1) - costs
    return values


GEOMETRIC = stats.geom(1 / 6, loc=-1)
geometric_sales = functools.partial(lost_sales, 1, demand="geometric")


@pytest.mark.mostly_thorough
@pytest.mark.parametrize(
    ("law", "penalty", "options"),
    [
        (GEOMETRIC, 39, {"demand": "geometric"}),
        (stats.poisson(30), 9, {}),
        (stats.poisson(12), 9, {"max_order": 12}),
    ],
)
def test_default_caps_change_no_value(law, penalty, options):
    mdp = lost_sales(1, law.mean(), penalty, discount=0.9, **options)
    best = uncapped_values(law, penalty, 0.9, options.get("max_order", 80))
    solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
    assert_certified(solution, best[: mdp.num_states], oracle_error=1e-9)


def test_given_caps_are_kept():
    assert lost_sales_caps() == {"max_stock": 42, "max_order": 13}
    assert lost_sales_caps(penalty=1e9, max_stock=5, max_order=2) == {}
    assert lost_sales_caps(max_stock=20) == {"max_order": 20}


def test_a_sweep_finds_caps_for_every_variant():
    solve = functools.partial(jaxdp.solve_average, method=jaxdp.ValueIteration())
    grid = {"penalty": [4, 39], "holding_cost": [1, 0]}
    with pytest.raises(jaxdp.SolveError, match=r"2 of 4(.|\n)*give max_stock") as failure:
        jaxdp.sweep(geometric_sales, grid=grid, solve=solve)
    assert -failure.value.result.gain[1, 0] == pytest.approx(23.866, abs=5e-4)


@pytest.mark.thorough
def test_traced_parameters_that_outgrow_the_caps_fail():
    def cost(penalty, **caps):
        mdp = geometric_sales(penalty=penalty, discount=0.9, **caps)
        solution = jaxdp.solve(mdp, jaxdp.ValueIteration())
        return solution.values[0], solution.status

    penalties = np.array([4.0, 39.0])
    best = [uncapped_values(GEOMETRIC, penalty, 0.9)[0] for penalty in penalties]
    values, statuses = jax.jit(jax.vmap(cost))(penalties)
    assert statuses.tolist() == [0, jaxdp.Status.INVALID_PARAMETER]
    np.testing.assert_allclose(values, [best[0], np.nan], atol=1e-5)
    caps = lost_sales_caps(1, penalty=penalties, demand="geometric")
    values, _ = jax.jit(jax.vmap(functools.partial(cost, **caps)))(penalties)
    np.testing.assert_allclose(values, best, atol=1e-5)


def test_no_demand_is_cut_off_by_default():
    def exact(mean, variation):
        law = stats.gamma(variation**-2, scale=mean * variation**2)
        return law.sf(np.arange(law.isf(1e-18) + 9) + 0.5).sum()

    cases = list(itertools.product([0.01, 0.7, 4, 29.9, 30.2, 99.7, 500], [0.01, 0.18, 0.5, 1, 3]))
    means = jax.jit(jax.vmap(lambda x: rounded_gamma(*x, 21, None).mean))(np.array(cases))
    np.testing.assert_allclose(means, [exact(*case) for case in cases], 1e-12, 1e-12)
    assert perishable(mean_demand=90).metrics["short"][0, 0] == pytest.approx(exact(90, 0.5))


@pytest.mark.mostly_thorough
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
