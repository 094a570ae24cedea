"""Sweeps: parameter tables, chunk scheduling and the store."""
