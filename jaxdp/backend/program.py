"""A Python function as a pytree: its closed-over numbers are leaves and its code is structure.

Two traces of a function that differ only in those numbers compare equal, so they share a
compilation. Any other change, a global that it reads or a custom derivative included,
makes them differ.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jaxtyping import PyTree

from jaxdp.backend.fingerprint import digest_of, fingerprint
from jaxdp.backend.record import Record, static
from jaxdp.backend.shapes import AnyArray
from jaxdp.backend.tracing import fresh_conversions


class Code:
    """A jaxpr without constants, compared by what it computes."""

    def __init__(self, jaxpr: core.Jaxpr, inputs: jax.tree_util.PyTreeDef, outputs: PyTree) -> None:
        #: `inputs` is the arguments' structure; `outputs` holds the results' shapes and types.
        self.jaxpr, self.inputs, self.outputs = jaxpr, inputs, outputs
        self.digest, self._opaque = fingerprint(jaxpr)
        self._key = (self.digest, tuple(map(id, self._opaque)), inputs, jax.tree.structure(outputs))

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._key == other._key


class Program(Record):
    """A traced function, which can be called, and passed through `jit` like any pytree."""

    constants: list[AnyArray]
    code: Code = static()

    @staticmethod
    def trace(function: Callable[..., PyTree], *examples: PyTree) -> tuple[Program, PyTree]:
        """The program, and the shapes of its results. The examples give only shapes and types."""
        # A fresh wrapper, because JAX would reuse an earlier trace of the same function.
        trace = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)
        with fresh_conversions():
            closed, shapes = trace(*examples)
        jaxpr: Any = closed.jaxpr
        names, constants = list(jaxpr.constvars), list(closed.consts)

        def hoisted(atom: Any) -> core.Var | core.Literal:
            # Whole numbers stay in the code: dividing by a known size is much faster.
            if hasattr(atom, "val") and (atom.aval.shape or atom.aval.dtype.kind == "f"):
                names.append(core.Var(atom.aval))
                constants.append(atom.val)
                return names[-1]
            return atom

        equations = [eqn.replace(invars=[hoisted(x) for x in eqn.invars]) for eqn in jaxpr.eqns]
        results = [hoisted(atom) for atom in jaxpr.outvars]
        debug = jaxpr.debug_info._replace(arg_names=None)
        jaxpr = core.Jaxpr([], [*names, *jaxpr.invars], results, equations, jaxpr.effects, debug)
        code = Code(jaxpr, jax.tree.structure(examples), shapes)
        constants = [
            value if isinstance(value, jax.Array) else np.array(value, name.aval.dtype)
            for name, value in zip(names, constants, strict=True)
        ]
        return Program(constants, code), shapes

    def __call__(self, *arguments: PyTree) -> PyTree:
        leaves = jax.tree.leaves(arguments)
        flat = jax.core.eval_jaxpr(self.code.jaxpr, [], *self.constants, *leaves)
        return jax.tree.unflatten(jax.tree.structure(self.code.outputs), flat)

    def digest(self) -> str:
        """Of the code and the numbers; the same in every process with this version of JAX."""
        return digest_of(self.code.digest, *self.constants)

    def uses(self, *primitives: str) -> bool:
        """Whether any of these stands in it, at any depth."""

        def found_in(jaxpr: core.Jaxpr) -> bool:
            here = any(eqn.primitive.name in primitives for eqn in jaxpr.eqns)
            return here or any(map(found_in, core.subjaxprs(jaxpr)))

        return found_in(self.code.jaxpr)
