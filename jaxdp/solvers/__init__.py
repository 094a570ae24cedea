"""Solvers: backups, the one loop, methods, bounds, linear solves and derivatives."""
