"""Telling traced programs apart by what they compute."""

import hashlib
import re
import weakref
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxdp.backend.convert import is_traced
from jaxdp.backend.shapes import AnyArray

#: Custom derivatives are compared up to this order.
_ORDERS = 3
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")


class Fingerprint(NamedTuple):
    """Two programs compute the same if their digests are equal and their objects identical."""

    digest: str
    #: The objects that can only be told apart by identity, such as callbacks.
    opaque: tuple[object, ...]


_of_jitted: weakref.WeakKeyDictionary[object, Fingerprint] = weakref.WeakKeyDictionary()


def digest_of(*parts: object) -> str:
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


def fingerprint(traced: core.Jaxpr | core.ClosedJaxpr, orders: int | None = _ORDERS) -> Fingerprint:
    """Of a jaxpr, and of its custom derivatives up to so many `orders`.

    A custom rule is a new closure at every trace, so it is known by the derivative that it gives.
    Inside a jitted function, whose trace JAX reuses, its identity serves: `orders` is then None.
    """
    if orders is None and traced in _of_jitted:
        return _of_jitted[traced]
    jaxpr = getattr(traced, "jaxpr", traced)
    parts: list[object] = []
    opaque: list[object] = []
    numbers: dict[core.Var, int] = {}

    def describe(value: object, orders: int | None = None) -> None:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            inner = fingerprint(value, orders)
            parts.append(inner.digest)
            opaque.extend(inner.opaque)
        elif isinstance(value, core.Literal):
            parts.extend([str(value.aval), np.asarray(value.val)])
        elif isinstance(value, core.Var):
            parts.append(f"{numbers.setdefault(value, len(numbers))}:{value.aval}")
        elif isinstance(value, tuple | list):
            parts.append(f"({len(value)}")
            for item in value:
                describe(item, orders)
        elif is_traced(value):
            opaque.append(value)
        elif isinstance(value, jax.Array) or hasattr(value, "__array__"):
            parts.append(value)
        else:
            text, addresses = re.subn(r" at 0x[0-9a-f]+", "", repr(value))
            parts.append(text)
            if addresses:
                opaque.append(value)

    describe([list(getattr(traced, "consts", ())), jaxpr.constvars, jaxpr.invars])
    for eqn in jaxpr.eqns:
        name, settings = eqn.primitive.name, dict(sorted(eqn.params.items()))
        if name == "reduce":  # Its `jaxpr` says what this Python function does.
            del settings["computation"]
        elif name.startswith("custom_") and "solve" not in name:
            code = core.Jaxpr | core.ClosedJaxpr | int
            settings = {key: value for key, value in settings.items() if isinstance(value, code)}
            if orders and name in _DERIVATIVE_RULES and (derivative := _derivative(eqn)):
                describe(derivative, orders - 1)
            elif orders != 0:
                opaque.append(eqn)
        inner_orders = None if name == "jit" else orders
        describe([name, eqn.invars, list(settings.items()), eqn.outvars], inner_orders)
    describe(jaxpr.outvars)
    found = Fingerprint(digest_of(*parts), tuple(opaque))
    if orders is None:
        _of_jitted[traced] = found
    return found


def _derivative(eqn: core.JaxprEqn) -> core.ClosedJaxpr | None:
    """The jaxpr of one equation's reverse derivative, or None if it has none."""
    inputs = [core.Var(atom.aval) for atom in eqn.invars]
    debug = eqn.params["call_jaxpr"].jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    equation = eqn.replace(invars=[*inputs])
    alone = core.Jaxpr([], inputs, eqn.outvars, [equation], eqn.effects, debug)
    closed_over = eqn.params["num_consts"]

    def pulled_back(*values: AnyArray) -> tuple[AnyArray, ...]:
        def call(*arguments: AnyArray) -> list[AnyArray]:
            results = jax.core.eval_jaxpr(alone, [], *values[:closed_over], *arguments)
            return [x for x in results if jnp.issubdtype(x.dtype, jnp.inexact)]

        results, pull_back = jax.vjp(call, *values[closed_over:])
        return pull_back(results)

    try:
        return jax.make_jaxpr(pulled_back)(*(variable.aval for variable in inputs))
    except Exception:  # A rule may raise anything; that matters only to whoever differentiates.
        return None
