"""Splitting a traced program into what depends on its arguments and what does not."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from jax.extend import core

from jaxdp.backend.shapes import AnyArray

_Atom: TypeAlias = core.Var | core.Literal

#: These are cheaper to repeat, inside the kernels that read them, than to store.
_REPEATED = ("broadcast_in_dim", "iota")
_OF_ANY_LENGTH = ("while", "scan", "cond", "jit", "custom_vmap_call")


class Split(NamedTuple):
    #: From the constants to the arrays that `each` shares between its calls.
    once: core.ClosedJaxpr
    #: From the constants that it `reads` itself, those arrays and the arguments, to the results.
    each: core.ClosedJaxpr
    reads: list[int]

    @property
    def size_of_once(self) -> float:
        """The entries of its largest array; inf if it holds a loop or a call, which may be long."""
        code = self.once.jaxpr
        if any(eqn.primitive.name in _OF_ANY_LENGTH for eqn in code.eqns):
            return math.inf
        return max((_size(x) for eqn in code.eqns for x in (*eqn.invars, *eqn.outvars)), default=0)


def split(jaxpr: core.Jaxpr, constants: int) -> Split:
    """Of a jaxpr whose first so many inputs are the same in every call."""
    flat, fixed, arguments = _Flat([], {}), jaxpr.invars[:constants], jaxpr.invars[constants:]
    results = flat.append(jaxpr, jaxpr.invars)
    varying, repeated = set(arguments), set(flat.held)
    early, late = [], []
    for eqn in flat.equations:
        inputs = set(_variables(eqn.invars))
        if eqn.effects or inputs & varying:
            varying.update(eqn.outvars)
            late.append(eqn)
            continue
        early.append(eqn)
        # XLA must see a whole number that shapes a loop or a division.
        is_literal = inputs <= repeated and all(_size(x) == 1 for x in eqn.outvars)
        if eqn.primitive.name in _REPEATED or is_literal:
            repeated.update(eqn.outvars)
            late.append(eqn)

    def program(
        inputs: list[core.Var], outputs: Sequence[_Atom], equations: list[core.JaxprEqn]
    ) -> core.ClosedJaxpr:
        equations, needed = _needed_for(outputs, equations)
        held = [name for name in flat.held if name in needed]
        effects = {effect for eqn in equations for effect in eqn.effects}
        debug = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
        code = core.Jaxpr(held, inputs, outputs, equations, effects, debug)
        return core.ClosedJaxpr(code, [flat.held[name] for name in held])

    needed = _needed_for(results, late)[1] - repeated
    stored = [x for eqn in early for x in eqn.outvars if x in needed]
    reads = [place for place, x in enumerate(fixed) if x in needed]
    each = program([*(fixed[place] for place in reads), *stored, *arguments], results, late)
    return Split(program(fixed, stored, early), each, reads)


def _size(atom: _Atom) -> int:
    return math.prod(getattr(atom.aval, "shape", ()))


def _variables(atoms: Sequence[_Atom]) -> Iterator[core.Var]:
    return (atom for atom in atoms if isinstance(atom, core.Var))


def _needed_for(
    results: Sequence[_Atom], equations: list[core.JaxprEqn]
) -> tuple[list[core.JaxprEqn], set[core.Var]]:
    """The equations that lead to these results or have an effect, and all that they read."""
    needed, kept = set(_variables(results)), []
    for eqn in reversed(equations):
        if eqn.effects or needed.intersection(eqn.outvars):
            needed.update(_variables(eqn.invars))
            kept.append(eqn)
    return kept[::-1], needed


class _Flat(NamedTuple):
    """A program with its jitted calls written out, and the arrays that those held."""

    equations: list[core.JaxprEqn]
    held: dict[core.Var, AnyArray]

    def append(self, jaxpr: core.Jaxpr, inputs: Sequence[_Atom]) -> list[_Atom]:
        """Add a call with these constants and arguments, and return its results."""
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def renamed(atoms: Sequence[_Atom]) -> list[_Atom]:
            return [names[atom] if isinstance(atom, core.Var) else atom for atom in atoms]

        for eqn in jaxpr.eqns:
            if _is_plain_call(eqn):
                called = eqn.params["jaxpr"]
                held = [core.Var(x.aval) for x in called.jaxpr.constvars]
                self.held.update(zip(held, called.consts, strict=True))
                results = self.append(called.jaxpr, [*held, *renamed(eqn.invars)])
            else:
                fresh = [core.Var(x.aval) for x in eqn.outvars]
                self.equations.append(eqn.replace(invars=renamed(eqn.invars), outvars=fresh))
                results = [*fresh]
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(jaxpr.outvars)


def _is_plain_call(eqn: core.JaxprEqn) -> bool:
    """Not one that has effects, or holds the calls that `sequential.py` marks for XLA."""
    if eqn.primitive.name != "jit" or eqn.effects:
        return False
    return all("metadata" not in inner.primitive.name for inner in eqn.params["jaxpr"].eqns)
