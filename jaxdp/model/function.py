"""From functions that speak in labels to a model that speaks in indices."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdp.backend.arrays import take, working_dtype
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import as_array, brief, is_traced
from jaxdp.backend.limits import check_count, check_memory, check_table
from jaxdp.backend.program import Program
from jaxdp.model import text, validation
from jaxdp.model.events import outcomes
from jaxdp.model.labels import Labels, Space
from jaxdp.model.pairs import Pairs
from jaxdp.model.recomputed import Recomputed, worth_storing
from jaxdp.model.validation import Facts, Findings


class _Choices:
    """The actions or the events: a count, labels `[n]` or `[n, k]`, or a dict of axes."""

    def __init__(self, given: Any, name: str) -> None:
        self.space = Space.of(given) if isinstance(given, Mapping) else None
        self.given = (
            Labels.of(given, name, distinct=name == "actions") if self.space is None else None
        )
        self.size = self.space.size if self.space else len(self.given or ())
        check_count(self.size, name, "use fewer")

    def at(self, index: Array) -> Any:
        if self.space is not None:
            return _labels_at(self.space, index)
        assert self.given is not None
        label = text.among(self.given, index) if self.given.text else self.given.at(index)
        return tuple(label) if label.ndim else label

    def labels(self) -> Labels:
        if self.space is None or len(self.space.axes) == 1:
            return self.given or self.space.axes[0]  # type: ignore[union-attr]
        columns = [np.arange(len(axis)) if axis.text else axis.array for axis in self.space.axes]
        xp: Any = jnp if is_traced(columns) else np
        return Labels(
            xp.stack(xp.meshgrid(*columns, indexing="ij"), -1).reshape(self.size, -1), None
        )


def _labels_at(space: Space, index: Array) -> Any:
    labels = []
    for axis in reversed(space.axes):
        size = jnp.int32(len(axis))
        index, place = lax.div(index, size), lax.rem(index, size)
        labels.append(text.among(axis, place) if axis.text else axis.at(place))
    return labels[0] if len(labels) == 1 else tuple(reversed(labels))


def _index_of(space: Space, state: Any) -> Array:
    """The flat index of a state's labels, or -1."""
    labels = [state] if not isinstance(state, tuple | list) and not np.ndim(state) else list(state)
    if len(labels) != len(space.axes) or any(np.ndim(label) for label in labels):
        raise ValueError(f"step must return a next state with one label for each of {space.names}")
    index, known = jnp.int32(0), jnp.array(True)
    for axis, label in zip(space.axes, labels, strict=True):
        if isinstance(label, str):
            place = jnp.int32(text.position(axis.text, label))
        elif axis.text:
            place = Labels.of(len(axis), "").find(text.among(axis, jnp.asarray(label)))
        else:
            place = axis.find(label)
        index, known = index * len(axis) + place, known & (place >= 0)
    return jnp.where(known, index, -1)


def _scalar(value: Any, what: str, dtype: Any) -> Array:
    if jnp.ndim(value):
        raise ValueError(f"{what} must be a scalar, not of shape {jnp.shape(value)}")
    return jnp.asarray(value).astype(dtype)


def tabulate_function(
    step: Callable[..., Any],
    allowed: Callable[..., Any] | None,
    terminal: Callable[..., Any] | None,
    terminal_values: Any,
    states: Any,
    actions: Any,
    events: Any,
    store: bool | None,
) -> tuple[Pairs, Facts, Space, Labels]:
    """The parts of `MDP.from_function`'s model."""
    if not all(rule is None or callable(rule) for rule in (allowed, terminal)):
        raise ValueError(
            "from_function takes functions, allowed(state, action) and terminal(state)"
        )
    space, dtype = Space.of(states), working_dtype()
    actions, events = _Choices(actions, "actions"), _Choices(events, "events")
    sizes = (space.size, actions.size, events.size)
    check_count(space.size, "states", "use a coarser state space")
    check_memory(space.size * 200.0, f"a model of {space.size:,} states", "use fewer")
    check_memory(
        sizes[1] * sizes[2] * 100.0,
        f"a state with {sizes[1] * sizes[2]:,} outcomes",
        "use fewer actions or events",
    )
    store = worth_storing(*sizes) if store is None else bool(store)
    if store:
        check_table(*sizes[:2], (events.size + 1) * (4 + 2 * dtype.itemsize), "pass store=False")

    def outcome(state: Array, action: Array, event: Array) -> tuple[Array, Array, Array]:
        result = step(_labels_at(space, state), actions.at(action), events.at(event))
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise ValueError("step must return (next_state, reward, probability)")
        reward = _scalar(result[1], "step's reward", dtype)
        return _index_of(space, result[0]), reward, _scalar(result[2], "step's probability", dtype)

    def allows(state: Array, action: Array) -> Array:
        assert allowed is not None
        return _scalar(allowed(_labels_at(space, state), actions.at(action)), "allowed", bool)

    def ends(state: Array) -> tuple[Array, Any]:
        assert terminal is not None
        labels = _labels_at(space, state)
        worth = terminal_values(labels) if callable(terminal_values) else take(by_state, state)
        return _scalar(terminal(labels), "terminal", bool), _scalar(worth, "terminal_values", dtype)

    if terminal is not None and not callable(terminal_values):
        by_state = space.flatten(
            as_array(terminal_values, "terminal_values"), "terminal_values", dtype
        )
    index = jax.ShapeDtypeStruct((), jnp.int32)
    pairs = Recomputed(
        terminal=None,
        terminal_values=None,
        outcome=_trace(outcome, index, index, index),
        allows=None if allowed is None else _trace(allows, index, index),
        choice=None,
        sizes=sizes,
    )
    ending = None if terminal is None else _trace(ends, index)
    surveyed, facts, worst = _survey(pairs, ending, store)
    labels = actions.labels()

    def describe_stray(state: int, action: int) -> str:
        def successor(state: Array, action: Array, event: Array) -> list[Any]:
            found = step(_labels_at(space, state), actions.at(action), events.at(event))[0]
            return [x for x in jax.tree.leaves(found) if not isinstance(x, str)]

        pair = jnp.int32(state), jnp.int32(action)
        indices, _, chances = outcomes(events.size, pairs.outcome, *pair)
        event = ((indices < 0) & (chances != 0)).argmax().astype(jnp.int32)
        found = np.hstack(_trace(successor, index, index, index)(*pair, event), dtype=object)
        shown = brief(found[0] if len(found) == 1 else tuple(found))
        return f"a successor is outside the state space: event number {event} leads to {shown}"

    if not is_traced(facts.fault) and facts.fault:
        findings = _findings(pairs, ending, worst)
        raise ValueError(validation.explain(findings, space, labels, describe_stray, int(worst)))
    return surveyed, facts, space, labels


def _trace(function: Callable[..., Any], *examples: Any) -> Program:
    try:
        return text.trace(function, *examples)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            "from_function traces its functions with JAX: use jnp.where for if, jnp.minimum for "
            "min, and jnp.asarray on an array that they index"
        ) from error


def _with_terminals(pairs: Recomputed, ending: Program | None) -> Recomputed:
    if ending is None:
        return pairs
    terminal, worth = jax.vmap(ending)(jnp.arange(pairs.sizes[0], dtype=jnp.int32))
    return pairs._with(terminal=terminal, terminal_values=worth)


@functools.partial(bounded_jit, static_argnames="store")
def _survey(pairs: Recomputed, ending: Program | None, store: bool) -> tuple[Pairs, Facts, Array]:
    return _with_terminals(pairs, ending).survey(store)


@jax.jit
def _findings(pairs: Recomputed, ending: Program | None, state: Array) -> Findings:
    return _with_terminals(pairs, ending).rows(state[None])[1]
