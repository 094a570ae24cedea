"""Attitudes to risk, for `solve(mdp, risk=...)`."""

from jaxdp.bellman.entropic import Entropic
from jaxdp.bellman.risk import Expectation, Risk
from jaxdp.bellman.robust import L1, Interval
from jaxdp.bellman.worst_of import WorstOf

__all__ = ["L1", "Entropic", "Expectation", "Interval", "Risk", "WorstOf"]
