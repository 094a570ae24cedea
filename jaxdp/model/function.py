"""From functions that speak in labels to a model that speaks in indices."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import PyTree, Shaped

from jaxdp.backend import Tuning, bounded_jit, brief, is_traced
from jaxdp.backend.arrays import take, working_dtype
from jaxdp.backend.limits import check_count, check_memory, check_table
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import Flag, Integer, Numbers, Scalar
from jaxdp.backend.storage import BYTES_PER_OUTCOME, BYTES_PER_STATE
from jaxdp.model import text, validation
from jaxdp.model.events import outcomes
from jaxdp.model.labels import Labels, LabelsLike, Space, SpaceLike
from jaxdp.model.pairs import Pairs
from jaxdp.model.recomputed import Recomputed, worth_storing
from jaxdp.model.validation import Facts, Findings

#: The actions or the events: a count, labels `[n]` or `[n, k]`, or a dict of axes.
type Choices = LabelsLike | Mapping[str, LabelsLike]
#: A user's function of labels, which returns one number or truth value.
type Rule = Callable[..., Numbers]
#: From a state, an action and an event to the next state, the reward and the probability.
type Step = Callable[..., tuple[PyTree, Numbers, Numbers]]


def _as_choices(given: Choices, name: str) -> Labels | Space:
    if isinstance(given, Mapping):
        return Space.of(given)
    return Labels.of(given, name, distinct=name == "actions")


def _label_at(among: Labels | Space, index: Integer) -> PyTree:
    """What a user's function receives: a scalar for one axis, and a tuple for several."""
    if isinstance(among, Labels):
        label = text.among(among.text, index) if among.text else among.at(index)
        return tuple(label) if label.ndim else label
    labels = []
    for axis in reversed(among.axes):
        size = jnp.int32(len(axis))
        index, place = lax.div(index, size), lax.rem(index, size)
        labels.append(_label_at(axis, place))
    return labels[0] if len(labels) == 1 else tuple(reversed(labels))


def _combinations(space: Space) -> Labels:
    """A label for each combination of the axes' labels. Among several, text is its position."""
    if len(space.axes) == 1:
        return space.axes[0]
    columns = [np.arange(len(axis)) if axis.text else axis.array for axis in space.axes]
    xp = jnp if is_traced(columns) else np
    return Labels(xp.stack(xp.meshgrid(*columns, indexing="ij"), -1).reshape(space.size, -1), None)


def _index_of(space: Space, state: PyTree) -> Integer:
    """The flat index of a state's labels, or -1."""
    labels = [state] if not isinstance(state, tuple | list) and not np.ndim(state) else list(state)
    if len(labels) != len(space.axes) or any(np.ndim(label) for label in labels):
        raise ValueError(f"step must return a next state with one label for each of {space.names}")
    index, known = jnp.int32(0), jnp.array(True)
    for axis, label in zip(space.axes, labels, strict=True):
        if isinstance(label, str):
            place = jnp.int32(text.position(axis.text, label))
        elif axis.text:
            place = Labels.of(len(axis), "").find(text.among(axis.text, jnp.asarray(label)))
        else:
            place = axis.find(label)
        index, known = index * len(axis) + place, known & (place >= 0)
    return jnp.where(known, index, -1)


def _scalar(value: Numbers, what: str, dtype: DTypeLike) -> Shaped[Array, ""]:
    if np.ndim(value):
        raise ValueError(f"{what} must be a scalar, not of shape {np.shape(value)}")
    return jnp.asarray(value).astype(dtype)


def tabulate_function(
    step: Step,
    allowed: Rule | None,
    terminal: Rule | None,
    terminal_values: Numbers | Rule,
    states: SpaceLike,
    actions: Choices,
    events: Choices,
    store: bool | None,
) -> tuple[Pairs, Facts, Space, Labels]:
    """The parts of `MDP.from_function`'s model."""
    if not all(rule is None or callable(rule) for rule in (allowed, terminal)):
        raise ValueError(
            "from_function takes functions, allowed(state, action) and terminal(state)"
        )
    space, dtype = Space.of(states), working_dtype()
    axes = space, _as_choices(actions, "actions"), _as_choices(events, "events")
    sizes = num_states, num_actions, num_events = axes[0].size, axes[1].size, axes[2].size
    check_count(num_actions, "actions", "use fewer")
    check_count(num_events, "events", "use fewer")
    check_count(num_states, "states", "use a coarser state space")
    check_memory(num_states * BYTES_PER_STATE, f"a model of {num_states:,} states", "use fewer")
    what = f"a state with {num_actions * num_events:,} outcomes"
    check_memory(num_actions * num_events * BYTES_PER_OUTCOME, what, "use fewer actions or events")

    def call[T](function: Callable[..., T], *indices: Integer) -> T:
        """With the labels of a state, and perhaps of an action and an event."""
        return function(*map(_label_at, axes, indices, strict=False))

    def outcome(*indices: Integer) -> tuple[Integer, Scalar, Scalar]:
        result = call(step, *indices)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise ValueError("step must return (next_state, reward, probability)")
        reward = _scalar(result[1], "step's reward", dtype)
        return _index_of(space, result[0]), reward, _scalar(result[2], "step's probability", dtype)

    program, allows, ending = _trace(outcome, 3), None, None
    if allowed is not None:
        allows = _trace(lambda *pair: _scalar(call(allowed, *pair), "allowed", bool), 2)
    if terminal is not None:
        ending = _trace_ending(space, terminal, terminal_values)
    tuning = Tuning.of((program, allows, ending))
    store = worth_storing(*sizes, tuning) if store is None else bool(store)
    if store:
        size = (num_events + 1) * (4 + 2 * dtype.itemsize)
        check_table(num_states, num_actions, size, "pass store=False", on_host=tuning.on_host)
    pairs = Recomputed(
        terminal=None, payments=None, tuning=tuning, outcome=program, allows=allows, sizes=sizes
    )
    surveyed, facts, worst = _survey(pairs, ending, store)
    labels = axes[1] if isinstance(axes[1], Labels) else _combinations(axes[1])

    def describe_stray(state: int, action: int) -> str:
        def successor(*indices: Integer) -> list[Scalar]:
            return [x for x in jax.tree.leaves(call(step, *indices)[0]) if not isinstance(x, str)]

        pair = jnp.int32(state), jnp.int32(action)
        indices, _, chances = outcomes(num_events, program, *pair)
        event = ((indices < 0) & (chances != 0)).argmax().astype(jnp.int32)
        found = np.hstack(_trace(successor, 3)(*pair, event), dtype=object)
        shown = brief(found[0] if len(found) == 1 else tuple(found))
        return f"a successor is outside the state space: event number {event} leads to {shown}"

    if not is_traced(facts.fault) and facts.fault:
        findings = _findings(pairs, ending, worst)
        raise ValueError(validation.explain(findings, space, labels, describe_stray, int(worst)))
    return surveyed, facts, space, labels


def _trace_ending(space: Space, terminal: Rule, values: Numbers | Rule) -> Program:
    """From a state's index to whether it is terminal, and its terminal value."""
    name, dtype = "terminal_values", working_dtype()
    if not callable(values):
        by_state = space.flatten(values, name, dtype)

    def ends(state: Integer) -> tuple[Flag, Scalar]:
        labels = _label_at(space, state)
        worth = values(labels) if callable(values) else take(by_state, state)
        return _scalar(terminal(labels), "terminal", bool), _scalar(worth, name, dtype)

    return _trace(ends, 1)


def _trace(function: Callable[..., object], indices: int) -> Program:
    """A function of so many indices, as a program."""
    try:
        return text.trace(function, *[jax.ShapeDtypeStruct((), jnp.int32)] * indices)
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


@functools.partial(bounded_jit, static=("store",))
def _survey(pairs: Recomputed, ending: Program | None, store: bool) -> tuple[Pairs, Facts, Integer]:
    return _with_terminals(pairs, ending).survey(store)


@jax.jit
def _findings(pairs: Recomputed, ending: Program | None, state: Integer) -> Findings:
    return _with_terminals(pairs, ending).table(state[None])[1]
