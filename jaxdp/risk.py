"""Attitudes to risk, for `solve(mdp, risk=...)`."""

from jaxdp.bellman.risk import Expectation, Risk

__all__ = ["Expectation", "Risk"]
