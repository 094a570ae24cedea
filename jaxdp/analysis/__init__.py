"""Analysis: stationary distributions, long-run averages, simulation and fitting."""
