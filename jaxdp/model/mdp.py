"""The model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Int

from jaxdp.backend import Record, Tuning, bounded_jit, check_table, static
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.convert import as_array, is_traced
from jaxdp.backend.shapes import AnyArray, ByState, Flag, MaskByState, Numbers, StateMask, Values
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.model import arguments, function, precision, validation
from jaxdp.model import policy as policies
from jaxdp.model.labels import Labels, LabelsLike, Space, SpaceLike
from jaxdp.model.outline import Outline
from jaxdp.model.pairs import Goal, Pairs, Table
from jaxdp.model.status import Status, flag
from jaxdp.model.validation import Facts, Findings, Raw


class MDP(Record):
    """A finite Markov decision process with `S` states and `A` actions.

    It is checked once, when it is built, and later changes to the arrays given do not reach it.
    It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    Args:
        transitions: An array `[S, A, S]` of the chance that a state and an action lead to each
            next state; or a `Sparse`, a `Factored` or another `Form`. Rows that nearly sum to 1
            are normalised.
        rewards: `[S]`, `[S, A]`, or one for each successor: `[S, A, K]` for a `Sparse` made from
            such arrays, and otherwise `[S, A, S]`. They are maximised, and -inf forbids an action.
        discount: A number from 0 to 1. `solve_average` needs none.
        allowed: A mask `[S, A]`. A forbidden action's row and reward may hold anything.
        terminal: A mask `[S]` of the states in which an episode ends. Their rows are ignored.
        terminal_values: What the terminal states are worth: a number, or `[S]`.
        states: A shape, or a dict from axis name to labels. Results take this shape, and masks,
            terminal values and metrics may have it in place of `S`. By default one axis.
        actions: Labels `[A]` or `[A, k]`, numbers or text. By default 0 to `A - 1`.
        metrics: Other amounts a step, by name, for `long_run`: each `[S, A]`, or a
            `jax.tree_util.Partial` that returns such an array when it is needed.
        continuing: A promise that a traced discount is below 1, which keeps the code for
            discount 1 out of compiled programs.

    Attributes:
        discount: A scalar array, or None.

    Raises:
        ValueError: If an argument has the wrong shape, the model would not fit the memory, or its
            numbers are invalid. If they are traced, `solve` reports a status for that instead.

    Example:
        >>> transitions = [[[0.75, 0.25], [1, 0]], [[0, 1], [1, 0]]]
        >>> mdp = jaxdp.MDP(transitions, [[10, 5], [0, -5]], 0.9, actions=["run", "repair"])
        >>> mdp
        MDP(states=(2,), actions=2, discount=0.9)
        >>> mdp.under(mdp.action_index(["run", "repair"])).rewards.tolist()
        [[10.0], [-5.0]]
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
        transitions: Numbers | Form,
        rewards: Numbers,
        discount: Numbers | None = None,
        *,
        allowed: Numbers | None = None,
        terminal: Numbers | None = None,
        terminal_values: Numbers = 0.0,
        states: SpaceLike | None = None,
        actions: LabelsLike | None = None,
        metrics: arguments.Metrics | None = None,
        continuing: bool = False,
    ) -> None:
        precision.check_backend()
        form, dtype = arguments.as_form(transitions), working_dtype()
        num_states, num_actions = form.shape
        space = Space.of(num_states if states is None else states)
        labels = Labels.of(num_actions if actions is None else actions, "actions")
        _check_labels(form.shape, space, labels)
        leaves, given = jax.tree.leaves(form), as_array(rewards, "rewards")
        worth = as_array(terminal_values, "terminal_values")
        tuning = Tuning.of((leaves, given, allowed, terminal, worth))
        size = (sum(map(np.size, leaves)) / (num_states * num_actions) + 1) * dtype.itemsize
        remedy = "use a form that stores less, or from_function"
        check_table(num_states, num_actions, size, remedy, on_host=tuning.on_host)
        if worth.ndim:
            worth = arguments.by_state(worth, "terminal_values", space)
        raw = Raw(
            form.placed(space.shape),
            arguments.as_rewards(given, form.shape),
            arguments.as_mask(allowed, "allowed", space, num_actions),
            arguments.as_mask(terminal, "terminal", space),
            precision.before_narrowing(worth, dtype),
            tuning,
        )
        table, facts = validation.prepare(raw)
        if not is_traced(facts.fault) and facts.fault:
            raise ValueError(_explain(raw, Status(int(facts.fault)), space, labels))
        vars(self).update(pairs=table, facts=facts, space=space, action_labels=labels)
        if tuning.sequential and is_traced(table):
            vars(self)["_known_outline"] = Outline.of(form, raw.terminal)
        self._set_options(discount, metrics, continuing)

    def _set_options(
        self, discount: Numbers | None, metrics: arguments.Metrics | None, continuing: bool
    ) -> None:
        """The last step of both constructors."""
        vars(self).update(
            lazy_metrics=arguments.as_metrics(metrics, self.space, self.num_actions),
            discount=arguments.as_discount(discount, self.dtype),
            continuing=continuing,
        )

    @staticmethod
    def from_function(
        step: function.Step,
        *,
        states: SpaceLike,
        actions: function.Choices,
        events: function.Choices,
        discount: Numbers | None = None,
        allowed: function.Rule | None = None,
        terminal: function.Rule | None = None,
        terminal_values: Numbers | function.Rule = 0.0,
        metrics: arguments.Metrics | None = None,
        continuing: bool = False,
        store: bool | None = None,
    ) -> MDP:
        """A model from a function that says what happens, given a random event.

        The functions are traced by JAX, and take and return labels: a scalar for one axis, and a
        tuple for several. A text label arrives as its position, which also compares with text.
        They may close over traced parameters.

        Args:
            step: `step(state, action, event)` returns `(next_state, reward, probability)`, the
                last being the event's chance in that state under that action.
            states: A count, a shape, or a dict from axis name to labels.
            actions: A count, labels `[A]` or `[A, k]`, or a dict of axes whose every combination
                is meant.
            events: The same, for the `K` events.
            discount: A number from 0 to 1. `solve_average` needs none.
            allowed: `allowed(state, action)` says whether the action may be taken there.
            terminal: `terminal(state)` says whether an episode ends there.
            terminal_values: What the terminal states are worth: a number, an array of the state
                space's shape, or a function of the state.
            metrics: As for `MDP`.
            continuing: As for `MDP`.
            store: Whether to keep a table of `S * A * K` entries, or to compute it again in
                blocks at every backup. By default it is kept if it fits.

        Returns:
            The model.

        Raises:
            ValueError: If a function cannot be traced or returns the wrong thing, or as `MDP`.

        Example:
            >>> def step(stock, order, demand):
            ...     shelf = jnp.minimum(stock + order, 2)
            ...     sold = jnp.minimum(shelf, demand)
            ...     return shelf - sold, 3 * sold - order, 0.5
            >>> jaxdp.MDP.from_function(step, states=3, actions=2, events=2).rewards.tolist()
            [[0.0, 0.5], [1.5, 0.5], [1.5, 0.5]]
        """
        precision.check_backend()
        pairs, facts, space, labels = function.tabulate_function(
            step, allowed, terminal, terminal_values, states, actions, events, store
        )
        mdp = object.__new__(MDP)._with(pairs=pairs, facts=facts, space=space, action_labels=labels)
        mdp._set_options(discount, metrics, continuing)
        return mdp

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the state space, which values and policies share."""
        return self.space.shape

    @property
    def num_states(self) -> int:
        """`S`, the product of `shape`."""
        return self.space.size

    @property
    def num_actions(self) -> int:
        """`A`, which counts forbidden actions too."""
        return len(self.action_labels)

    @property
    def dtype(self) -> np.dtype:
        """The floating-point type that the model was built in, and is solved in."""
        return self.facts.terms.dtype

    @property
    def states(self) -> dict[str, AnyArray]:
        """The labels along each axis of the state space, by its name."""
        return dict(zip(self.space.names, (axis.array for axis in self.space.axes), strict=True))

    @property
    def actions(self) -> AnyArray:
        """The action labels, `[A]` or `[A, k]`."""
        return self.action_labels.array

    @property
    def transitions(self) -> Any:
        """The normalised transitions: an array `[S, A, S]` if one was given, and else a `Form`.

        Raises:
            AttributeError: If the model is from a function and stores no table.
        """
        if not isinstance(self.pairs, Table):
            raise AttributeError("this model recomputes its transitions; build it with store=True")
        return self.pairs.form._for_users()

    @property
    def rewards(self) -> ByState:
        """Expected rewards `[S, A]`: -inf if forbidden, and a terminal state's value in its row."""
        return self.pairs.map(lambda table: table.rewards).T

    @property
    def allowed(self) -> MaskByState:
        """The mask `[S, A]` of allowed actions."""
        return self.pairs.map(lambda table: table.allowed).T

    @property
    def terminal(self) -> StateMask:
        """The mask `[S]` of terminal states."""
        terminal = self.pairs.terminal
        return jnp.zeros(self.num_states, bool) if terminal is None else terminal

    @property
    def terminal_values(self) -> Values:
        """What each terminal state is worth, `[S]`; 0 for a state that is not terminal."""
        return jnp.where(self.terminal, self.pairs.map(lambda table: table.rewards.max(0)), 0)

    @property
    def metrics(self) -> dict[str, ByState]:
        """Each metric `[S, A]`, by its name."""
        return {name: metric() for name, metric in self.lazy_metrics.items()}

    def __repr__(self) -> str:
        return f"MDP(states={self.shape}, actions={self.num_actions}, discount={self.discount})"

    def for_solving(self) -> MDP:
        """The model as the solvers take it.

        Returns:
            A copy without the metrics and each transition's reward, which no solver reads. It is
            tuned for the device that holds it now, which `jax.device_put` may have changed.
        """
        pairs = self.pairs._with(payments=None)
        tuning = Tuning.of(self.facts.terms, otherwise=pairs.tuning)
        if tuning != pairs.tuning:
            pairs = tuning.applied_to(pairs)
        return self._with(lazy_metrics={}, pairs=pairs)

    def check_single(self) -> None:
        """Check that this is one model.

        Raises:
            ValueError: If it is several, stacked along a leading axis as `vmap` returns them.
        """
        batch = np.shape(self.facts.fault) or np.shape(self.discount)
        if batch:
            raise ValueError(f"this is a stack of {batch} models; map over it with jax.vmap")

    def replace(self, **changes: Any) -> MDP:
        """A checked copy with some arguments changed.

        Other changes need a new model: the rows of forbidden actions and of terminal states are
        not kept.

        Args:
            **changes: Any of `discount`, `rewards`, `metrics`, `states` and `actions`, as `MDP`
                takes them; the numbers of states and actions must stay. And `terminal`, a mask of
                further states in which an episode ends, worth 0.

        Returns:
            The new model.

        Raises:
            ValueError: For another keyword, a bad value, or a model that was built in float32
                before float64 was switched on.
            AttributeError: For new rewards in a model that stores no table.

        Example:
            >>> jaxdp.problems.car_rental().replace(discount=0.5)
            MDP(states=(21, 21), actions=11, discount=0.5)
        """
        self.check_single()
        replaceable = {"discount", "rewards", "metrics", "states", "actions", "terminal"}
        if others := changes.keys() - replaceable:
            raise ValueError(f"replace cannot change {others.pop()}; build a new MDP")
        if self.dtype.itemsize < working_dtype().itemsize:
            raise ValueError(
                f"{precision.BUILT_IN_FLOAT32}; for a sweep, build it inside the function that is "
                "swept, or pass precision='float32'"
            )
        space = Space.of(changes.get("states", self.space))
        labels = Labels.of(changes.get("actions", self.action_labels), "actions")
        _check_labels(self.pairs.shape, space, labels)
        mdp = self._with(space=space, action_labels=labels)
        if self.dtype != working_dtype() and isinstance(self.pairs, Table):
            pairs, facts = precision.narrowed((self.pairs, self.facts))
            mdp = mdp._with(pairs=pairs, facts=facts)
        if "rewards" in changes:
            mdp = mdp._with_rewards(changes["rewards"])
        if changes.get("terminal") is not None:
            stops = arguments.as_mask(changes["terminal"], "terminal", space)
            mdp = mdp._with_goal(Goal(stops, None))
        if "metrics" in changes:
            metrics = arguments.as_metrics(changes["metrics"], space, len(labels))
            mdp = mdp._with(lazy_metrics=metrics)
        discount = changes.get("discount", self.discount)
        return mdp._with(discount=arguments.as_discount(discount, mdp.dtype))

    def _with_rewards(self, rewards: Numbers) -> MDP:
        new = MDP(
            self.transitions,
            rewards,
            allowed=self.allowed,
            terminal=self.pairs.terminal,
            terminal_values=self.terminal_values,
            states=self.space,
            actions=self.action_labels,
        )
        # Normalising the rows again has rounded them again.
        terms = jnp.maximum(new.facts.terms, self.facts.terms) + 1
        fault = jnp.maximum(new.facts.fault, self.facts.fault)
        facts = new.facts._with(fault=fault, terms=terms, rescalings=self.facts.rescalings + 1)
        return self._with(pairs=new.pairs, facts=facts)._outlined_as(self)

    def _with_goal(self, goal: Goal) -> MDP:
        pairs, facts = _stopped(self.pairs._with(payments=None), self.facts, goal)
        # The rows stay out of that call's results, or it would copy them.
        kept = {name: x for name, x in vars(self.pairs).items() if name in ("form", "payments")}
        return self._with(pairs=pairs._with(**kept), facts=facts)._outlined_as(self)

    def _outline(self) -> Outline | None:
        """Of a sparse model on a CPU, if its successors are known. It is no part of the pytree."""
        if "_known_outline" not in vars(self):
            table, outline = self.pairs, None
            if isinstance(table, Table) and table.tuning.sequential:
                outline = Outline.of(table.form, table.terminal)
            vars(self)["_known_outline"] = outline
        return vars(self)["_known_outline"]

    def _outlined_as(self, source: MDP) -> MDP:
        """Keep what tracing hides, for a model that has no edge which `source` lacks."""
        vars(self).pop("_known_outline", None)
        return self._with(_known_outline=source._outline()) if is_traced(self.pairs) else self

    def require(self, condition: ArrayLike, message: str) -> MDP:
        """Check a problem's own parameters, traced or not.

        Args:
            condition: A truth value, or an array of them that must all hold.
            message: The error's text.

        Returns:
            The model. If the condition is traced and fails, its solves report `INVALID_PARAMETER`.

        Raises:
            ValueError: If the condition fails and is not traced.
        """
        if is_traced(condition):
            fault = flag(~jnp.all(condition), Status.INVALID_PARAMETER, self.facts.fault)
            return self._with(facts=self.facts._with(fault=fault))
        if not np.all(condition):
            raise ValueError(message)
        return self

    def action_index(self, labels: Numbers) -> Int[Array, "..."]:
        """Turn action labels into the indices that a policy holds.

        Args:
            labels: Of any shape; with a last axis of `k`, if the actions' labels are `[A, k]`.

        Returns:
            The index of each label; -1 for an unknown one that is traced.

        Raises:
            ValueError: For an unknown label that is not traced.

        Example:
            >>> jaxdp.problems.car_rental().action_index([-5, 0]).tolist()
            [0, 5]
        """
        indices = self.action_labels.find(labels)
        if not is_traced(indices) and (indices < 0).any():
            unknown = np.asarray(labels)[np.asarray(indices) < 0][0]
            known = np.array2string(np.asarray(self.actions), threshold=30, separator=", ")
            raise ValueError(f"unknown action {unknown}; the actions are {' '.join(known.split())}")
        return indices

    def under(self, policy: object) -> MDP:
        """The Markov chain, with rewards, that a policy makes of the model.

        Args:
            policy: One action's index, or indices in the state space's shape; probabilities, with
                a further axis of `A`; or a `Solution`.

        Returns:
            A model with one action in each state.

        Raises:
            ValueError: If the policy has another shape, takes an unknown or forbidden action, or
                has probabilities that do not sum to 1. If it is traced, solves report
                `INVALID_POLICY` for the last two instead.
        """
        return self.follow(policy)[0]

    def follow(self, policy: object) -> tuple[MDP, policies.Choice]:
        """`under`, for callers that also need the policy as it was checked.

        Args:
            policy: As for `under`.

        Returns:
            The chain; and a named tuple of `actions`, which are indices `[S]` or weights `[A, S]`,
            and `invalid`, a mask `[S]` of the states where a traced policy is.

        Raises:
            ValueError: As `under`.
        """
        self.check_single()
        given = policies.policy_array(policy, self.space, self.num_actions)
        chain, choice, invalid = _under(self._with(discount=None), given)
        if not is_traced(invalid) and invalid:
            message = policies.explain(choice.invalid, given, self.space, self.action_labels)
            raise ValueError(message)
        return chain._with(discount=self.discount)._outlined_as(self), choice


def _check_labels(shape: tuple[int, int], space: Space, labels: Labels) -> None:
    if (space.size, len(labels)) != shape:
        raise ValueError(
            f"the transitions have {shape[0]} states and {shape[1]} actions, "
            f"but the labels have {space.size} and {len(labels)}"
        )


def _explain(raw: Raw, fault: Status, space: Space, labels: Labels) -> str:
    describe_stray = functools.partial(raw.form.describe_stray, count=space.size)
    message = validation.explain(_findings(raw), space, labels, describe_stray)
    if fault is Status.INVALID_ROW_SUM and isinstance(raw.form, Dense):
        return message + arguments.order_hint(raw.form.probabilities)
    return message


@jax.jit
def _findings(raw: Raw) -> Findings:
    return validation.tabulate(raw, raw.form.shape[0])[1]


@bounded_jit
def _stopped(pairs: Pairs, facts: Facts, goal: Goal) -> tuple[Pairs, Facts]:
    pairs = pairs.stopped_at(goal)
    episodic = goal.stops.any() | (False if facts.episodic is None else facts.episodic)
    cancelled = facts.cancelled if goal.prizes is None else None
    facts = facts._with(episodic=episodic, cancelled=cancelled)
    return pairs._with(form=None) if isinstance(pairs, Table) else pairs, facts


@bounded_jit
def _under(mdp: MDP, policy: AnyArray) -> tuple[MDP, policies.Choice, Flag]:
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
