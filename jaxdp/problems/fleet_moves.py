"""The overnight moves that a network of routes allows."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdp.backend import check_memory, whole

type Routes = tuple[tuple[int, int], ...]


class Moves(NamedTuple):
    """One action for each net effect on the lots."""

    #: The cars that each lot gains.
    net: Int[np.ndarray, "A lots"]
    #: The cars sent along each route, by each way to that effect, fewest
    #: cars first. An action with fewer ways than another repeats its last.
    ways: Int[np.ndarray, "A ways routes"]


def as_routes(routes: Sequence[Sequence[int]] | None, lots: int) -> Routes:
    """Pairs of lot indices; by default, every pair."""
    if routes is None:
        return tuple(itertools.combinations(range(lots), 2))
    wanted = "routes must be a list such as [(0, 1)] of pairs of lots, numbered from 0 to"
    if len(routes) and np.shape(routes)[1:] != (2,):
        raise ValueError(f"{wanted} {lots - 1}, not {routes}")
    pairs = tuple((whole(a, "a route's lot"), whole(b, "a route's lot")) for a, b in routes)
    for pair in pairs:
        if pair[0] == pair[1] or max(pair) >= lots:
            raise ValueError(f"{wanted} {lots - 1}, not {pair}")
    return pairs


@functools.lru_cache(maxsize=32)
def moves(routes: Routes, lots: int, max_move: int) -> Moves:
    """Each route carries up to `max_move` cars, either way; positive is first lot to second."""
    width = 2 * max_move + 1
    check_memory(
        float(width) ** len(routes) * (len(routes) + lots) * 64,
        f"a network of {len(routes)} routes that carry up to {max_move} cars",
        "pass fewer routes or a smaller max_move",
        on_host=True,
    )
    count = width ** len(routes)
    sent = np.indices((width,) * len(routes), np.int32).reshape(len(routes), count).T - max_move
    sent = sent[np.argsort(np.abs(sent).sum(1), kind="stable")]
    incidence = np.zeros((len(routes), lots), np.int32)
    for route, (start, end) in enumerate(routes):
        incidence[route, start], incidence[route, end] = -1, 1
    lost, action, counts = np.unique(
        -sent @ incidence, axis=0, return_inverse=True, return_counts=True
    )
    first = np.cumsum(counts) - counts
    slots = first[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    return Moves(-lost, sent[np.argsort(action.ravel(), kind="stable")][slots])
