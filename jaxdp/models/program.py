"""A Python function as a pytree: its closed-over numbers are leaves and its code is structure.

Two traces of a function that differ only in those numbers compare equal, so they share a
compilation. Any other change, a global that it reads included, makes them differ.
"""

import hashlib
import re
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxdp.models.convert import is_traced
from jaxdp.models.record import Record, static

#: A digest, and the objects that can only be told apart by identity, such as callbacks.
Fingerprint = tuple[str, tuple[Any, ...]]

_known: "weakref.WeakKeyDictionary[Any, Fingerprint]" = weakref.WeakKeyDictionary()


class Code:
    """A jaxpr without constants, compared by what it computes."""

    def __init__(self, jaxpr: Any, inputs: Any, outputs: Any) -> None:
        self.jaxpr, self.outputs = jaxpr, outputs
        self.digest, opaque = _fingerprint(jaxpr)
        self._key = (self.digest, tuple(map(id, opaque)), inputs, outputs)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self._key == other._key


class Program(Record):
    constants: list[Any]
    code: Code = static()

    @staticmethod
    def trace(function: Callable[..., Any], *examples: Any) -> tuple["Program", Any]:
        """The program, and the shapes of its results. The examples give only shapes and types."""
        # A fresh wrapper, because JAX would reuse an earlier trace of the same function.
        closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
        jaxpr: Any = closed.jaxpr
        names, constants = list(jaxpr.constvars), list(closed.consts)

        def hoisted(atom: Any) -> Any:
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
        code = Code(jaxpr, jax.tree.structure(examples), jax.tree.structure(shapes))
        constants = [
            value if isinstance(value, jax.Array) else np.array(value, name.aval.dtype)
            for name, value in zip(names, constants, strict=True)
        ]
        return Program(constants, code), shapes

    def __call__(self, *arguments: Any) -> Any:
        flat = jax.core.eval_jaxpr(
            self.code.jaxpr, [], *self.constants, *jax.tree.leaves(arguments)
        )
        return jax.tree.unflatten(self.code.outputs, flat)

    def digest(self) -> str:
        """Of the code and the numbers; the same in every process with this version of JAX."""
        return digest_of(self.code.digest, *self.constants)

    @property
    def calls_out(self) -> bool:
        """Whether it calls Python or foreign code, which can change while `digest` does not."""
        return _calls_out(self.code.jaxpr)


def _calls_out(jaxpr: Any) -> bool:
    names = (eqn.primitive.name for eqn in jaxpr.eqns)
    return any(name in ("pure_callback", "io_callback", "ffi_call") for name in names) or any(
        map(_calls_out, core.subjaxprs(jaxpr))
    )


def digest_of(*parts: Any) -> str:
    """A hash of strings and arrays."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, jax.Array) and jax.dtypes.issubdtype(part.dtype, jax.dtypes.prng_key):
            part = jax.random.key_data(part)
        if not isinstance(part, str):
            part = np.asarray(part, order="C")
            digest.update(f"{part.dtype}{part.shape}".encode())
        digest.update(part.encode() + b"\0" if isinstance(part, str) else part.tobytes())
    return digest.hexdigest()


def _fingerprint(traced: Any) -> Fingerprint:
    if traced in _known:
        return _known[traced]
    jaxpr = getattr(traced, "jaxpr", traced)
    parts: list[Any] = []
    opaque: list[Any] = []
    numbers: dict[Any, int] = {}

    def describe(value: Any) -> None:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            digest, inner = _fingerprint(value)
            parts.append(digest)
            opaque.extend(inner)
        elif isinstance(value, core.Literal):
            parts.extend([str(value.aval), np.asarray(value.val)])
        elif isinstance(value, core.Var):
            parts.append(f"{numbers.setdefault(value, len(numbers))}:{value.aval}")
        elif isinstance(value, tuple | list):
            parts.append(f"({len(value)}")
            for item in value:
                describe(item)
        elif is_traced(value):
            opaque.append(value)
        elif isinstance(value, np.ndarray | jax.Array) or hasattr(value, "__array__"):
            parts.append(value)
        else:
            text, addresses = re.subn(r" at 0x[0-9a-f]+", "", repr(value))
            parts.append(text)
            if addresses:
                opaque.append(value)

    describe([list(getattr(traced, "consts", ())), jaxpr.constvars, jaxpr.invars])
    for eqn in jaxpr.eqns:
        # A custom rule is a new closure at every trace; the jaxpr beside it identifies the call.
        custom = eqn.primitive.name.startswith("custom_") and "solve" not in eqn.primitive.name
        settings = [
            (name, value)
            for name, value in sorted(eqn.params.items())
            if not custom or isinstance(value, core.Jaxpr | core.ClosedJaxpr | int)
        ]
        describe([eqn.primitive.name, eqn.invars, settings, eqn.outvars])
    describe(jaxpr.outvars)
    _known[traced] = digest_of(*parts), tuple(opaque)
    return _known[traced]
