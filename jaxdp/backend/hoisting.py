"""Splitting a traced program into what depends on its arguments and what does not."""

import math
from typing import NamedTuple

from jax.extend import core

from jaxdp.backend.inlining import Inlined, needed_for, variables

#: These are cheaper to repeat, inside the kernels that read them, than to store.
_REPEATED = ("broadcast_in_dim", "iota")
_OF_ANY_LENGTH = ("while", "scan", "cond", "jit", "custom_vmap_call", "pure_callback", "ffi_call")


class Split(NamedTuple):
    #: From the constants to the arrays that `each` shares between its calls.
    once: core.ClosedJaxpr
    #: From the constants that it `reads` itself, those arrays and the arguments, to the results.
    each: core.ClosedJaxpr
    reads: list[int]

    @property
    def size_of_once(self) -> float:
        """The entries of its largest operation; inf if that is not known."""
        return max(map(_work, self.once.jaxpr.eqns), default=0)


def split(jaxpr: core.Jaxpr, constants: int) -> Split:
    """Of a jaxpr whose first so many inputs are the same in every call."""
    flat, fixed, arguments = Inlined(jaxpr), jaxpr.invars[:constants], jaxpr.invars[constants:]
    varying, repeated = set(arguments), set(flat.held)
    early, late = [], []
    for eqn in flat.equations:
        inputs = set(variables(eqn.invars))
        if eqn.effects or inputs & varying:
            varying.update(eqn.outvars)
            late.append(eqn)
            continue
        early.append(eqn)
        # XLA must see a whole number that shapes a loop or a division.
        is_literal = inputs <= repeated and _work(eqn) == 1
        if eqn.primitive.name in _REPEATED or is_literal:
            repeated.update(eqn.outvars)
            late.append(eqn)

    needed = needed_for(flat.results, late)[1] - repeated
    stored = [x for eqn in early for x in eqn.outvars if x in needed]
    reads = [place for place, x in enumerate(fixed) if x in needed]
    shared = [fixed[place] for place in reads] + stored
    each = flat.program([*shared, *arguments], flat.results, late)
    return Split(flat.program(fixed, stored, early), each, reads)


def _work(eqn: core.JaxprEqn) -> float:
    """The entries of its largest array; inf for a loop or a call, which may take any time."""
    if eqn.primitive.name in _OF_ANY_LENGTH:
        return math.inf
    return max(math.prod(getattr(x.aval, "shape", ())) for x in (*eqn.invars, *eqn.outvars))
