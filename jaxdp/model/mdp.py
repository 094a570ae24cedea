"""The model."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.compilation import bounded_jit
from jaxdp.backend.convert import as_array, is_traced, snapshot
from jaxdp.backend.limits import check_table
from jaxdp.backend.record import Record, static
from jaxdp.forms.base import Rescaled
from jaxdp.forms.dense import Dense
from jaxdp.forms.rows import Rows
from jaxdp.model import arguments, precision, validation
from jaxdp.model import policy as policies
from jaxdp.model.labels import Labels, Space
from jaxdp.model.pairs import Pairs, Table
from jaxdp.model.status import Status, flag
from jaxdp.model.validation import Facts, Findings, Raw


class MDP(Record):
    """A finite Markov decision process with `S` states and `A` actions, as a pytree of arrays.

    Args:
        transitions: An array `[S, A, S]`, or a `Sparse`, `Factored` or other `Form`.
        rewards: `[S]`, `[S, A]`, or one for each successor. They are maximised; -inf forbids.
        discount: From 0 to 1. Only `solve_average` works without one.
        allowed: A mask `[S, A]`. A forbidden pair's row and reward are ignored.
        terminal: A mask `[S]` of states that are worth their `terminal_values`.
        states: A shape, or a dict from axis name to labels. Results take this shape.
        actions: Labels `[A]` or `[A, k]`.
        metrics: Other amounts a step, by name: each `[S, A]`, or a `jax.tree_util.Partial` that
            returns such an array when it is needed.
        continuing: A promise that a traced discount is below 1, which keeps the code for
            discount 1 out of compiled programs.

    Raises:
        ValueError: For a bad model. If its numbers are traced, `solve` reports a status instead.
    """

    pairs: Pairs
    facts: Facts
    discount: Any
    space: Space
    action_labels: Labels
    lazy_metrics: dict[str, Partial]
    continuing: bool = static()

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        discount: Any = None,
        *,
        allowed: Any = None,
        terminal: Any = None,
        terminal_values: Any = 0.0,
        states: Any = None,
        actions: Any = None,
        metrics: Mapping[str, Any] | None = None,
        continuing: bool = False,
    ) -> None:
        precision.check_backend()
        form = arguments.as_form(transitions)
        num_states, num_actions = form.shape
        space = Space.of(num_states if states is None else states)
        labels = Labels.of(num_actions if actions is None else actions, "actions")
        _check_labels(form.shape, space, labels)
        stored = sum(np.size(leaf) for leaf in jax.tree.leaves(form)) / (num_states * num_actions)
        size = (stored + 1) * working_dtype().itemsize
        check_table(num_states, num_actions, size, "use a form that stores less, or from_function")
        terminal_values = as_array(terminal_values, "terminal_values")
        if terminal_values.ndim:
            terminal_values = arguments.by_state(terminal_values, "terminal_values", space)
        raw = Raw(
            form.placed(space.shape),
            arguments.as_rewards(rewards, form.shape),
            arguments.as_mask(allowed, "allowed", space, num_actions),
            arguments.as_mask(terminal, "terminal", space),
            precision.before_narrowing(terminal_values, working_dtype()),
        )
        table, facts = validation.prepare(raw)
        if not is_traced(facts.fault) and facts.fault:
            raise ValueError(_explain(raw, Status(int(facts.fault)), space, labels))
        metrics = _as_metrics(metrics, space, num_actions)
        self._assemble(table, facts, discount, space, labels, metrics, continuing)

    def _assemble(
        self,
        pairs: Pairs,
        facts: Facts,
        discount: Any,
        space: Space,
        labels: Labels,
        metrics: dict[str, Partial],
        continuing: bool,
    ) -> None:
        _check_labels(pairs.shape, space, labels)
        vars(self).update(
            pairs=pairs,
            facts=facts,
            discount=arguments.as_discount(discount, facts.terms.dtype),
            space=space,
            action_labels=labels,
            lazy_metrics=metrics,
            continuing=continuing,
        )

    @staticmethod
    def from_function(
        step: Callable[[Any, Any, Any], tuple[Any, Any, Any]],
        *,
        states: Any,
        actions: Any,
        events: Any,
        discount: Any = None,
        allowed: Callable[[Any, Any], Any] | None = None,
        terminal: Callable[[Any], Any] | None = None,
        terminal_values: Any = 0.0,
        metrics: Mapping[str, Any] | None = None,
        continuing: bool = False,
        store: bool | None = None,
    ) -> "MDP":
        """A model from `step(state, action, event) -> (next_state, reward, probability)`.

        The functions are traced by JAX and speak in labels: a scalar for one axis, a tuple for
        several. `actions` and `events` are a count, labels `[n]` or `[n, k]`, or a dict of axes
        whose every combination is meant. `store` chooses between keeping a table of
        `S * A * events` entries and recomputing it in blocks; by default it is kept if it fits.
        """
        from jaxdp.model.function import tabulate_function

        precision.check_backend()
        pairs, facts, space, labels = tabulate_function(
            step, allowed, terminal, terminal_values, states, actions, events, store
        )
        mdp, metrics = object.__new__(MDP), _as_metrics(metrics, space, len(labels))
        mdp._assemble(pairs, facts, discount, space, labels, metrics, continuing)
        return mdp

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the state space, which values and policies share."""
        return self.space.shape

    @property
    def num_states(self) -> int:
        return self.space.size

    @property
    def num_actions(self) -> int:
        return len(self.action_labels)

    @property
    def dtype(self) -> np.dtype:
        return self.facts.terms.dtype

    @property
    def states(self) -> dict[str, Any]:
        """The labels along each axis of the state space."""
        return dict(zip(self.space.names, (axis.array for axis in self.space.axes), strict=True))

    @property
    def actions(self) -> Any:
        """The action labels, `[A]` or `[A, k]`."""
        return self.action_labels.array

    @property
    def transitions(self) -> Any:
        """The normalised transitions: an array `[S, A, S]` or a form."""
        if not isinstance(self.pairs, Table):
            raise AttributeError("this model recomputes its transitions; build it with store=True")
        form = self.pairs.form
        if isinstance(form, Rescaled) and isinstance(form.form, Rows):
            form = form.form.normalised(form.scale > 0, self.num_states)[0]
        return form.probabilities if isinstance(form, Dense) else form

    @property
    def rewards(self) -> Array:
        """Expected rewards `[S, A]`: -inf if forbidden, and a terminal state's value in its row."""
        return self.pairs.map(lambda table: table.rewards).T

    @property
    def allowed(self) -> Array:
        """The mask `[S, A]` of allowed actions."""
        return self.pairs.map(lambda table: table.allowed).T

    @property
    def terminal(self) -> Array:
        """The mask `[S]` of terminal states."""
        terminal = self.pairs.terminal
        return jnp.zeros(self.num_states, bool) if terminal is None else terminal

    @property
    def terminal_values(self) -> Array:
        """`[S]`; 0 for a state that is not terminal."""
        return jnp.where(self.terminal, self.pairs.map(lambda table: table.rewards.max(0)), 0)

    @property
    def metrics(self) -> dict[str, Array]:
        """Each metric `[S, A]`."""
        return {name: metric() for name, metric in self.lazy_metrics.items()}

    def __repr__(self) -> str:
        return f"MDP(states={self.shape}, actions={self.num_actions}, discount={self.discount})"

    def for_solving(self) -> "MDP":
        """Without the metrics and each transition's reward, which a solver would never read."""
        return self._with(lazy_metrics={}, pairs=self.pairs.without_payments())

    def check_single(self) -> None:
        """Raise `ValueError` if this is several models stacked along a leading axis."""
        batch = np.shape(self.facts.fault) or np.shape(self.discount)
        if batch:
            raise ValueError(f"this is a stack of {batch} models; map over it with jax.vmap")

    def replace(self, **changes: Any) -> "MDP":
        """A checked copy with another discount, rewards, metrics, or labels for the states or
        actions. Anything else needs a new model, because what it would uncover is not kept."""
        self.check_single()
        if others := changes.keys() - {"discount", "rewards", "metrics", "states", "actions"}:
            raise ValueError(f"replace cannot change {others.pop()}; build a new MDP")
        if self.dtype.itemsize < working_dtype().itemsize:
            raise ValueError(
                f"{precision.BUILT_IN_FLOAT32}; for a sweep, build it inside the function that is "
                "swept, or pass precision='float32'"
            )
        if self.dtype != working_dtype() and isinstance(self.pairs, Table):
            pairs, facts = precision.narrowed((self.pairs, self.facts))
            return self._with(pairs=pairs, facts=facts).replace(**changes)
        if "rewards" not in changes:
            mdp, space = object.__new__(MDP), Space.of(changes.get("states", self.space))
            metrics = self.lazy_metrics
            if "metrics" in changes:
                metrics = _as_metrics(changes["metrics"], space, self.num_actions)
            mdp._assemble(
                self.pairs,
                self.facts,
                changes.get("discount", self.discount),
                space,
                Labels.of(changes.get("actions", self.action_labels), "actions"),
                metrics,
                self.continuing,
            )
            return mdp
        current = {
            "transitions": self.transitions,
            "rewards": self.rewards,
            "discount": self.discount,
            "allowed": self.allowed,
            "terminal": self.pairs.terminal,
            "terminal_values": self.terminal_values,
            "states": self.space,
            "actions": self.action_labels,
            "metrics": self.lazy_metrics,
            "continuing": self.continuing,
        }
        mdp = MDP(**current | changes)
        # Normalising the rows again has rounded them again.
        terms = jnp.maximum(mdp.facts.terms, self.facts.terms) + 1
        fault = jnp.maximum(mdp.facts.fault, self.facts.fault)
        return mdp._with(facts=mdp.facts._with(fault=fault, terms=terms))

    def require(self, condition: Any, message: str) -> "MDP":
        """Check a problem's parameters: raise `ValueError(message)` unless `condition` holds.

        If the condition is traced, solving the returned model reports `INVALID_PARAMETER`.
        """
        if is_traced(condition):
            fault = flag(~jnp.all(condition), Status.INVALID_PARAMETER, self.facts.fault)
            return self._with(facts=self.facts._with(fault=fault))
        if not np.all(condition):
            raise ValueError(message)
        return self

    def action_index(self, labels: Any) -> Any:
        """The index of each action label. An unknown one is an error, or -1 if it is traced."""
        indices = self.action_labels.find(labels)
        if not is_traced(indices) and (indices < 0).any():
            unknown = np.asarray(labels)[np.asarray(indices) < 0][0]
            known = np.array2string(np.asarray(self.actions), threshold=30, separator=", ")
            raise ValueError(f"unknown action {unknown}; the actions are {' '.join(known.split())}")
        return indices

    def under(self, policy: Any) -> "MDP":
        """The model with one action in each state, which follows `policy`.

        `policy` is action indices in the state space's shape, probabilities with a last axis
        of `A`, or a `Solution`.
        """
        return self.follow(policy)[0]

    def follow(self, policy: Any) -> tuple["MDP", policies.Choice]:
        """`under(policy)`, and the policy as checked."""
        self.check_single()
        policy = policies.policy_array(policy, self.space, self.num_actions)
        chain, choice, invalid = _under(self._with(discount=None), policy)
        if not is_traced(invalid) and invalid:
            message = policies.explain(choice.invalid, policy, self.space, self.action_labels)
            raise ValueError(message)
        return chain._with(discount=self.discount), choice


def _check_labels(shape: tuple[int, int], space: Space, labels: Labels) -> None:
    if (space.size, len(labels)) != shape:
        raise ValueError(
            f"the transitions have {shape[0]} states and {shape[1]} actions, "
            f"but the labels have {space.size} and {len(labels)}"
        )


def _as_metrics(
    metrics: Mapping[str, Any] | None, space: Space, actions: int
) -> dict[str, Partial]:
    if "reward" in (metrics or {}):
        raise ValueError("a metric cannot be named 'reward', which long_run uses")
    for name, metric in (metrics or {}).items():
        if callable(metric) and not isinstance(metric, Partial):
            raise ValueError(
                f"the metric {name!r} must be an array [S, A], or a jax.tree_util.Partial that "
                "returns one, and not a function of the state"
            )
    return snapshot(
        {
            name: metric
            if isinstance(metric, Partial)
            else Partial(jnp.asarray, arguments.by_state(metric, name, space, actions))
            for name, metric in (metrics or {}).items()
        }
    )


def _explain(raw: Raw, fault: Status, space: Space, labels: Labels) -> str:
    def describe_stray(state: int, action: int) -> str:
        return raw.form.describe_stray(state, action, space.size)

    message = validation.explain(_findings(raw), space, labels, describe_stray)
    if fault is Status.INVALID_ROW_SUM and isinstance(raw.form, Dense):
        return message + arguments.order_hint(raw.form.probabilities)
    return message


@jax.jit
def _findings(raw: Raw) -> Findings:
    return validation.tabulate(raw, raw.form.shape[0])[1]


@bounded_jit
def _under(mdp: MDP, policy: Array) -> tuple[MDP, policies.Choice, Array]:
    choice = policies.choose(mdp.pairs, mdp.space, policy, mdp.dtype)
    chain = mdp._with(
        pairs=mdp.pairs.under(choice.actions),
        facts=policies.facts_under(mdp.pairs, mdp.facts, choice),
        action_labels=Labels(None, range(1)),
        lazy_metrics={
            name: Partial(policies.metric_under, metric, choice.actions)
            for name, metric in mdp.lazy_metrics.items()
        },
    )
    return chain, choice, choice.invalid.any()
