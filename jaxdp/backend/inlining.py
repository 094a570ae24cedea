"""A traced program with its jitted calls written out, so that it can be cut up."""

from collections.abc import Iterator, Sequence

from jax.extend import core

from jaxdp.backend.shapes import AnyArray

type Atom = core.Var | core.Literal


class Inlined:
    """The `equations` of a jaxpr that lead from its own inputs to its `results`."""

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.equations: list[core.JaxprEqn] = []
        #: The arrays that the calls held.
        self.held: dict[core.Var, AnyArray] = {}
        self._debug = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
        self.results = self._append(jaxpr, jaxpr.invars)

    def _append(self, jaxpr: core.Jaxpr, inputs: Sequence[Atom]) -> list[Atom]:
        """Add a call with these constants and arguments, and return its results."""
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def renamed(atoms: Sequence[Atom]) -> list[Atom]:
            return [names[atom] if isinstance(atom, core.Var) else atom for atom in atoms]

        for eqn in jaxpr.eqns:
            if _is_plain_call(eqn):
                called = eqn.params["jaxpr"]
                held = [core.Var(x.aval) for x in called.jaxpr.constvars]
                self.held.update(zip(held, called.consts, strict=True))
                results = self._append(called.jaxpr, [*held, *renamed(eqn.invars)])
            else:
                fresh = [core.Var(x.aval) for x in eqn.outvars]
                self.equations.append(eqn.replace(invars=renamed(eqn.invars), outvars=fresh))
                results = [*fresh]
            names.update(zip(eqn.outvars, results, strict=True))
        return renamed(jaxpr.outvars)

    def program(
        self, inputs: list[core.Var], outputs: Sequence[Atom], equations: list[core.JaxprEqn]
    ) -> core.ClosedJaxpr:
        """From those of some of its equations that the outputs need."""
        equations, needed = needed_for(outputs, equations)
        held = [name for name in self.held if name in needed]
        effects = {effect for eqn in equations for effect in eqn.effects}
        code = core.Jaxpr(held, inputs, outputs, equations, effects, self._debug)
        return core.ClosedJaxpr(code, [self.held[name] for name in held])


def _is_plain_call(eqn: core.JaxprEqn) -> bool:
    """Not one that has effects, or holds the calls that `sequential.py` marks for XLA."""
    if eqn.primitive.name != "jit" or eqn.effects:
        return False
    return all("metadata" not in inner.primitive.name for inner in eqn.params["jaxpr"].eqns)


def variables(atoms: Sequence[Atom]) -> Iterator[core.Var]:
    return (atom for atom in atoms if isinstance(atom, core.Var))


def needed_for(
    results: Sequence[Atom], equations: list[core.JaxprEqn]
) -> tuple[list[core.JaxprEqn], set[core.Var]]:
    """The equations that lead to these results or have an effect, and all that they read."""
    needed, kept = set(variables(results)), []
    for eqn in reversed(equations):
        if eqn.effects or needed.intersection(eqn.outvars):
            needed.update(variables(eqn.invars))
            kept.append(eqn)
    return kept[::-1], needed
