"""The model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Int

from jaxdp.backend import Record, Tuning, bounded_jit, check_table, static
from jaxdp.backend.arrays import pick, working_dtype
from jaxdp.backend.convert import as_array, is_traced
from jaxdp.backend.shapes import (
    AnyArray,
    ByState,
    Flag,
    MaskByState,
    Number,
    Numbers,
    StateMask,
    Values,
)
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.forms.sparse import Sparse
from jaxdp.model import arguments, function, precision, timing, validation
from jaxdp.model import policy as policies
from jaxdp.model import rates as continuous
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
        discount: A number from 0 to 1; or `[S]` or `[S, A]`, for what follows each state or pair.
            Some of those may exceed 1. `solve_average` needs none.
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
        durations: How long each step lasts: a number, `[S]` or `[S, A]`. The discount, the gain
            and `long_run` are then for one unit of time. A reward is paid as its step begins.

    Attributes:
        discount: Each step's, so to the power of its duration: a scalar, `[S]`, `[S, A]` or None.
        durations: A scalar, `[S, A]` or None.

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
    durations: Any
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
        durations: Numbers | None = None,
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
        self._set_options(discount, durations, metrics, continuing)

    def _set_options(
        self,
        discount: Numbers | None,
        durations: Numbers | None,
        metrics: arguments.Metrics | None,
        continuing: bool,
    ) -> None:
        """The last step of both constructors."""
        lasting, facts = self._clock().durations(durations)
        factors, facts = self._clock()._replace(facts=facts).discount(discount, lasting)
        vars(self).update(
            facts=facts,
            discount=factors,
            durations=lasting,
            lazy_metrics=arguments.as_metrics(metrics, self.space, self.num_actions),
            continuing=continuing,
        )

    def _clock(self) -> timing.Clock:
        return timing.Clock(self.pairs, self.facts, self.space, self.action_labels)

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
        durations: Numbers | None = None,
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
            discount: As for `MDP`.
            allowed: `allowed(state, action)` says whether the action may be taken there.
            terminal: `terminal(state)` says whether an episode ends there.
            terminal_values: What the terminal states are worth: a number, an array of the state
                space's shape, or a function of the state.
            metrics: As for `MDP`.
            continuing: As for `MDP`.
            store: Whether to keep a table of `S * A * K` entries, or to compute it again in
                blocks at every backup. By default it is kept if it fits.
            durations: As for `MDP`.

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
        mdp._set_options(discount, durations, metrics, continuing)
        return mdp

    @staticmethod
    def from_rates(
        rates: Numbers | Sparse,
        reward_rates: Numbers,
        discount_rate: Number | None = None,
        **options: Any,
    ) -> MDP:
        """A model in continuous time, from the rates at which each action changes the state.

        Its values, gain and long-run figures are those of continuous time. Its steps are the
        ticks of a random clock that is faster than any pair, so many of them change nothing.
        Its `rewards`, `metrics` and `discount` are a tick's, and `replace` does not change them.

        Args:
            rates: An array `[S, A, S]`, or a `Sparse` with rates for probabilities. A state's
                rate to itself is ignored, so a generator matrix will do.
            reward_rates: The reward for each unit of time, `[S]` or `[S, A]`. For a reward at a
                jump, add it times that jump's rate.
            discount_rate: A reward at time `t` is worth `exp(-discount_rate * t)` of itself.
                `solve_average` needs none.
            **options: Any of `allowed`, `terminal`, `terminal_values`, `states`, `actions`,
                `metrics` and `continuing`, as `MDP` takes them. Metrics are rates too.

        Returns:
            The model.

        Raises:
            ValueError: If a rate is negative, or as `MDP`.

        Example:
            >>> rates = [[[0, 1.0]], [[3.0, 0]]]  # a machine breaks at rate 1 and is mended at 3
            >>> mdp = jaxdp.MDP.from_rates(rates, [8.0, 0.0])
            >>> print(f"{jaxdp.solve_average(mdp).gain:.4f}")
            6.0000
        """
        if given := options.keys() & {"discount", "durations"}:
            raise ValueError(f"from_rates takes a discount_rate, and no {given.pop()}")
        form, rate = continuous.as_rates(rates), continuous.as_discount_rate(discount_rate)
        space = Space.of(form.shape[0] if options.get("states") is None else options["states"])
        allowed = arguments.as_mask(options.get("allowed"), "allowed", space, form.shape[1])
        terminal = arguments.as_mask(options.get("terminal"), "terminal", space)
        ticks = continuous.ticks_of(form, reward_rates, rate, allowed, terminal)
        try:
            mdp = MDP(ticks.form, ticks.rewards, **options)
        except ValueError as error:
            raise ValueError(str(error).replace("a probability is", "a rate is")) from None

        discount: AnyArray = ticks.discount
        continuing = mdp.continuing
        if not is_traced(rate):
            discount, continuing = (discount, True) if rate else (np.ones((), mdp.dtype), False)
            if rate and not is_traced(discount) and discount == 1:
                raise ValueError(f"beside these rates, {rate} rounds to no discount in {mdp.dtype}")
        return mdp._with(
            facts=continuous.facts_of_ticks(mdp.facts),
            discount=None if discount_rate is None else discount,
            durations=ticks.length,
            lazy_metrics={
                name: Partial(continuous.for_a_tick, metric, ticks.length)
                for name, metric in mdp.lazy_metrics.items()
            },
            continuing=continuing,
        )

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
        discount = "varying" if self._discount_varies else self.discount
        return f"MDP(states={self.shape}, actions={self.num_actions}, discount={discount})"

    @property
    def _discount_varies(self) -> bool:
        return np.shape(self.discount) in ((self.num_states,), (self.num_states, self.num_actions))

    def _with_one_discount(self) -> MDP:
        """A model with the same values, whose discount is a scalar."""
        if not self._discount_varies:
            return self
        pairs, facts, discount = timing.with_one_discount(self.pairs, self.facts, self.discount)
        return self._with(pairs=pairs, facts=facts, discount=discount)

    def _per_unit_of_time(self) -> tuple[MDP, AnyArray | None]:
        """A model with the same long run, no discount and no durations; and, if this one has
        durations, what its relative values are multiplied by to be this one's."""
        if self.durations is None:
            return self._with(discount=None), None
        pairs, facts, length = timing.per_unit_of_time(self.pairs, self.facts, self.durations)
        metrics = {
            name: Partial(timing.rate_of, metric, self.durations)
            for name, metric in self.lazy_metrics.items()
        }
        even = self._with(pairs=pairs, facts=facts, lazy_metrics=metrics)
        return even._with(discount=None, durations=None), length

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
        batch = np.shape(self.facts.fault) or (
            () if self._discount_varies else np.shape(self.discount)
        )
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
        amounts = [x for x in ("discount", "rewards", "metrics") if changes.get(x) is not None]
        if self.facts.is_uniformised and amounts:
            raise ValueError(
                f"this model holds its {amounts[0]} for a tick of its own clock, so replace cannot "
                "change that; call from_rates again"
            )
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
        if "discount" not in changes:
            discount, durations = jax.tree.map(
                lambda array: array.astype(mdp.dtype), (self.discount, self.durations)
            )
            return mdp._with(discount=discount, durations=durations)
        discount, facts = mdp._clock().discount(changes["discount"], self.durations)
        return mdp._with(discount=discount, facts=facts)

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
        facts = self.facts._with(
            fault=fault,
            terms=terms,
            rescalings=self.facts.rescalings + 1,
            cancelled=new.facts.cancelled,
            episodic=new.facts.episodic,
        )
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
            A model with one action in each state. If the policy is random and the discount
            depends on the action, it has the right values, but no long run.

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
        is_random, by_pair = given.ndim > len(self.shape), np.ndim(self.discount) == 2
        mdp = self._with_one_discount() if is_random and by_pair else self
        chain, choice, invalid = _under(mdp._with(discount=None), given)
        if not is_traced(invalid) and invalid:
            message = policies.explain(choice.invalid, given, self.space, self.action_labels)
            raise ValueError(message)
        discount = mdp.discount
        if by_pair and not is_random:
            discount = pick(discount.T, choice.actions)
        return chain._with(discount=discount)._outlined_as(self), choice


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
        durations=timing.durations_under(mdp.durations, choice.actions),
        action_labels=Labels(None, range(1)),
        lazy_metrics={
            name: Partial(policies.metric_under, metric, choice.actions)
            for name, metric in mdp.lazy_metrics.items()
        },
    )
    return chain, choice, choice.invalid.any()
