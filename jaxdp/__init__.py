"""Exact, certified solutions of finite Markov decision processes, on JAX."""

import importlib
from types import ModuleType

from jaxdp import _startup
from jaxdp.analysis.distribution import distribution
from jaxdp.analysis.fitting import Fit, fit
from jaxdp.analysis.simulation import Trajectory, simulate
from jaxdp.analysis.stationary import long_run, stationary
from jaxdp.backend import shutdown as _shutdown
from jaxdp.backend.disk_cache import enable_cache
from jaxdp.batch.sweep import sweep
from jaxdp.limits.constrained import Constrained, solve_constrained
from jaxdp.limits.frontier import Frontier, frontier
from jaxdp.methods.base import Method
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.methods.policy_iteration import ModifiedPolicyIteration, PolicyIteration
from jaxdp.methods.value_iteration import ValueIteration
from jaxdp.model import MDP, Factored, Form, SolveError, Sparse, Status, static
from jaxdp.model.periodic import periodic
from jaxdp.solver.actions import action_probabilities, optimal_actions, q_values
from jaxdp.solver.evaluation import evaluate
from jaxdp.solver.history import History, history
from jaxdp.solver.horizon import solve_finite
from jaxdp.solver.solution import Solution
from jaxdp.solver.solve import reach, solve, solve_average

__all__ = [
    "MDP",
    "Constrained",
    "Factored",
    "Fit",
    "Form",
    "Frontier",
    "History",
    "InexactPolicyIteration",
    "Method",
    "ModifiedPolicyIteration",
    "PolicyIteration",
    "Solution",
    "SolveError",
    "Sparse",
    "Status",
    "Trajectory",
    "ValueIteration",
    "action_probabilities",
    "distribution",
    "enable_cache",
    "evaluate",
    "fit",
    "frontier",
    "history",
    "long_run",
    "optimal_actions",
    "periodic",
    "q_values",
    "reach",
    "simulate",
    "solve",
    "solve_average",
    "solve_constrained",
    "solve_finite",
    "static",
    "stationary",
    "sweep",
]

_shutdown.let_exit_abandon_work()


def __getattr__(name: str) -> ModuleType:
    """These modules load when they are first used."""
    if name in ("io", "plot", "problems", "risk"):
        return importlib.import_module(f"jaxdp.{name}")
    raise AttributeError(f"module 'jaxdp' has no attribute {name!r}")
