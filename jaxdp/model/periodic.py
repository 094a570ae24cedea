"""`periodic`: models that take turns for ever, as one."""

from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree

from jaxdp.backend import bounded_jit, check_count, is_traced
from jaxdp.backend.shapes import AnyArray, ByState
from jaxdp.backend.stack import Stack
from jaxdp.forms.cycle import Cycle
from jaxdp.forms.payments import Payments
from jaxdp.model.labels import Labels, LabelsLike, Space
from jaxdp.model.mdp import MDP
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.several import alike, combined
from jaxdp.model.validation import Facts

_AXIS = "phase"


def periodic(models: Iterable[MDP], phases: LabelsLike | None = None) -> MDP:
    """One model in which several take turns for ever, such as the days of a week.

    Each keeps its form, its metrics, its discount and its durations.

    Args:
        models: One for each phase, all with the same states, actions and names of metrics. The
            last is followed by the first.
        phases: Their labels; by default from 0 up.

    Returns:
        A model with a first state axis "phase", before the models' own.

    Raises:
        ValueError: If there is no model, or they do not match.

    Example:
        >>> weekday, weekend = (jaxdp.problems.car_rental(requests=x) for x in [(3, 4), (6, 2)])
        >>> jaxdp.periodic([weekday] * 5 + [weekend] * 2).shape
        (7, 21, 21)
    """
    first, *_ = listed = alike(models, "periodic")
    _check_match(listed)
    labels = Labels.of(len(listed) if phases is None else phases, "phases")
    if len(labels) != len(listed):
        raise ValueError(f"there are {len(listed)} models, but {len(labels)} phases")
    check_count(len(listed) * first.num_states * first.num_actions, "pairs", "use fewer phases")
    pairs, facts = _in_turn([x.pairs for x in listed], [x.facts for x in listed])
    return first._with(
        pairs=pairs,
        facts=facts,
        discount=_by_phase([x.discount for x in listed], first),
        durations=_by_phase([x.durations for x in listed], first, by_pair=True),
        space=Space.of(
            {_AXIS: labels, **dict(zip(first.space.names, first.space.axes, strict=True))}
        ),
        lazy_metrics={
            name: Partial(_joined_metric, [x.lazy_metrics[name] for x in listed])
            for name in first.lazy_metrics
        },
        continuing=all(x.continuing for x in listed),
        _known_outline=None,
    )


def has_phases(mdp: MDP) -> bool:
    return mdp.space.names[0] == _AXIS and len(mdp.shape) > 1


def without_phase(mdp: MDP) -> MDP:
    """Only for the labels and the shape of one phase."""
    return mdp._with(space=Space(mdp.space.axes[1:], mdp.space.names[1:]))


def _check_match(models: Sequence[MDP]) -> None:
    first = models[0]
    if _AXIS in first.space.names:
        raise ValueError(
            f"the models have a state axis {_AXIS!r} already; list every phase at once"
        )
    if any(model.facts.is_uniformised for model in models):
        raise ValueError("a model from rates has no steps of its own; make the phase a state of it")
    for number, model in enumerate(models):
        labels = (model.space, model.action_labels), (first.space, first.action_labels)
        differences = {
            "metrics": model.lazy_metrics.keys() != first.lazy_metrics.keys(),
            "having a discount": (model.discount is None) != (first.discount is None),
            "having durations": (model.durations is None) != (first.durations is None),
            "labels": not is_traced(labels) and not _have_same_labels(model, first),
        }
        for aspect, differs in differences.items():
            if differs:
                raise ValueError(f"periodic: model {number} differs from the first in {aspect}")


def _have_same_labels(model: MDP, other: MDP) -> bool:
    labels = ([*x.states.values(), x.actions] for x in (model, other))
    return all(map(np.array_equal, *labels, strict=True))


def _by_phase(numbers: list[PyTree], like: MDP, by_pair: bool = False) -> AnyArray | None:
    """Discounts or durations: one number, if that is known to do; else for each state or pair."""
    if (first := numbers[0]) is None:
        return None
    traced = is_traced(numbers)
    if not first.ndim and all(
        x is first or (not traced and np.array_equal(x, first)) for x in numbers
    ):
        return first
    xp, rank = jnp if traced else np, 2 if by_pair else max(1, *map(np.ndim, numbers))
    shape = (like.num_states, like.num_actions)[:rank]
    return xp.concatenate([xp.broadcast_to(xp.transpose(x), shape[::-1]).T for x in numbers])


@bounded_jit
def _in_turn(pairs: list[Pairs], facts: list[Facts]) -> tuple[Table, Facts]:
    tables, terminal = [x.as_table() for x in pairs], None
    if any(table.terminal is not None for table in tables):
        nowhere = jnp.zeros(tables[0].shape[0], bool)
        terminal = jnp.concatenate([table.if_terminal(True, nowhere) for table in tables])
    table = tables[0]._with(
        terminal=terminal,
        payments=_joined_payments(tables),
        rewards=jnp.concatenate([table.rewards for table in tables], 1),
        form=Cycle(Stack.of([table.form for table in tables]), tables[0].shape),
    )
    return table, combined(facts)


def _joined_payments(tables: list[Table]) -> Payments | None:
    """The rewards of single transitions, if every phase lays them out alike."""
    payments: list[PyTree] = [table.payments for table in tables]
    if any(x is None or x.tail is not None for x in payments):
        return None
    if len({x.rows.shape for x in payments}) > 1:
        return None
    return jax.tree.map(lambda *rows: jnp.concatenate(rows), *payments)


@bounded_jit
def _joined_metric(metrics: list[Partial]) -> ByState:
    tables = Stack.of(metrics).map(lambda metric: metric())
    return tables.reshape(-1, tables.shape[2])
