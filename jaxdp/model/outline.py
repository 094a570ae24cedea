"""What a sparse model's graph looks like, found once on the host to choose the program to compile.

Only speed rests on it: each program finds the true structure again for itself.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int
lazy from scipy import sparse
lazy from scipy.sparse.csgraph import connected_components

from jaxdp.backend import budgets, is_traced
from jaxdp.backend.shapes import StateMask
from jaxdp.forms.base import Form
from jaxdp.forms.sparse import Sparse
from jaxdp.forms.wrappers import Mixture, Rescaled

type _States = Int[np.ndarray, " n"]


class Cycles(NamedTuple):
    """A summary of the strongly connected components."""

    #: How many states the largest has.
    largest: int
    #: The states of those that no action leaves, and in which no episode ends.
    trapped: _States


class Outline:
    """The edges that a model may have. Its probabilities may be traced, and then all count."""

    def __init__(self, form: Sparse, terminal: StateMask | None) -> None:
        def by_state(array: jax.Array | np.ndarray) -> np.ndarray:
            return np.asarray(array).reshape(self.size, -1)

        self.size, tail = form.shape[0], getattr(form, "tail", None)
        self._successors = by_state(form.successors)
        self._chances = None if is_traced(form.probabilities) else by_state(form.probabilities)
        self._ends = None if form.ends is None or is_traced(form.ends) else by_state(form.ends)
        self._terminal = None if terminal is None or is_traced(terminal) else np.asarray(terminal)
        self._tail = tail and (
            np.asarray(tail.states),
            np.asarray(tail.successors),
            np.asarray(tail.starts),
        )

    @staticmethod
    def of(form: Form, terminal: StateMask | None) -> Outline | None:
        """None unless the form is sparse, and its successors are not traced."""
        while isinstance(form, Rescaled | Mixture):
            form = form.form
        if not isinstance(form, Sparse):
            return None
        tail = getattr(form, "tail", None)
        known = not is_traced((form.successors, tail and tail._replace(probabilities=None)))
        return Outline(form, terminal) if known else None

    @property
    def entries(self) -> int:
        return self._successors.size + (len(self._tail[0]) if self._tail else 0)

    def _counts(self, states: _States | slice) -> np.ndarray:
        """Which of these states' entries are edges."""
        successors = self._successors[states]
        counts = (successors >= 0) & (successors < self.size)
        if self._chances is not None:
            counts &= self._chances[states] > 0
        if self._ends is not None:
            counts &= ~self._ends[states]
        return counts if self._terminal is None else counts & ~self._terminal[states, None]

    def _search(self, start: int) -> tuple[bool, bool]:
        """Whether a breadth-first search stays narrow for long; and whether it came back."""
        seen, level, widest, returns = {start}, [start], 1, False
        for depth in range(budgets.WIDEST_NARROW * budgets.NARROW_RATIO + 1):
            if not level or widest > budgets.WIDEST_NARROW:
                break
            if depth >= max(budgets.LEAST_DEPTH, budgets.NARROW_RATIO * widest):
                return True, returns
            states = np.array(level)
            found = set(self._successors[states][self._counts(states)].tolist())
            if self._tail:
                _, beyond, starts = self._tail
                found.update(*(beyond[starts[s] : starts[s + 1]].tolist() for s in level))
            returns |= depth > 0 and start in found
            level = list(found - seen)
            seen.update(level)
            widest = max(widest, len(level))
        return False, returns

    @functools.cached_property
    def _searches(self) -> list[tuple[bool, bool]]:
        starts = self.size // 2, self.size // 7, self.size - 2, 0
        return [self._search(max(start, 0)) for start in starts]

    @property
    def is_narrow(self) -> bool:
        """Whether it is like a queue or a corridor, judged from a few states."""
        return any(narrow for narrow, _ in self._searches)

    @property
    def is_tangled(self) -> bool:
        """Whether most of those states lie on short cycles, as in a grid."""
        return sum(returns for _, returns in self._searches) >= 3

    @functools.cached_property
    def cycles(self) -> Cycles:
        counts = self._counts(slice(None))
        starts = np.concatenate([[0], np.cumsum(counts.sum(1))])
        shape, targets = (self.size, self.size), self._successors[counts]
        graph = sparse.csr_array((np.ones(len(targets), bool), targets, starts), shape)
        if self._tail:
            graph += sparse.csr_array((np.ones(len(self._tail[0]), bool), self._tail[:2]), shape)
        graph.sum_duplicates()
        count, labels = connected_components(graph, connection="strong")
        own = np.repeat(labels, np.diff(graph.indptr))
        has_exit = np.zeros(count, bool)
        has_exit[own[own != labels[graph.indices]]] = True
        has_exit[labels[np.diff(graph.indptr) == 0]] = True
        if self._ends is not None:
            has_exit[labels[self._ends.any(1)]] = True
        return Cycles(int(np.bincount(labels).max()), np.flatnonzero(~has_exit[labels]))
