"""What the tests of stores share."""

import os

import jax.numpy as jnp
import numpy as np

import jaxdp

PRIZES = np.arange(1.0, 5)

DAMAGE = {
    "lost": os.remove,
    "emptied": lambda file: os.truncate(file, 0),
    "truncated": lambda file: os.truncate(file, file.stat().st_size - 3),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "four zeros": lambda file: file.write_bytes(bytes(4)),
}


def files(path):
    """Everything in a store but the time at which it was made."""
    found = {
        str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()
    }
    return found | {"zarr.json": b"", "status/provenance.json": b""}


def upgrade(monkeypatch, version="later"):
    monkeypatch.setattr("jaxdp.batch.provenance.software", lambda: {"jax": version})


def iterate(mdp, initial_values=None, initial_policy=None):
    start = {"initial_values": initial_values, "initial_policy": initial_policy}
    return jaxdp.solve(mdp, jaxdp.ValueIteration(), **start)


def lottery(shares=(1.0, 0.5), bonus=0.0, actions=(10, 20)):
    """A builder. Each action pays its share of the prize in the first of two equally likely
    states, so the values are `(1.5, 0.5) * prize * max(shares)`. `bonus` adds to a prize of 3."""

    def build(prize=1.0):
        paid = (prize + jnp.where(prize == 3, bonus, 0.0)) * np.array(shares)
        return jaxdp.MDP(np.full((2, 2, 2), 0.5), jnp.stack([paid, 0 * paid]), 0.5, actions=actions)

    return build


def sweep(store, build=None, **options):
    """One chunk for each prize."""
    options = {"solve": iterate} | options
    return jaxdp.sweep(build or lottery(), grid={"prize": PRIZES}, store=store, **options)


def assert_right(result, prizes=PRIZES):
    assert result.converged.all()
    error = np.abs(result.value - np.outer(prizes, [1.5, 0.5])).max("state")
    assert (error <= result.error_bound).all()
