"""Which programs to run for a model, and in what order. Each is right by itself.

A concrete model compiles a later way only if the earlier ones fail. For a traced model, the ways
that it may need are joined into one program.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxdp.backend import bounded_jit, budgets, is_traced
from jaxdp.backend.convert import is_being_traced
from jaxdp.backend.shapes import Number
from jaxdp.bellman import Risk
from jaxdp.criteria.average import Average
from jaxdp.criteria.base import Criterion, OrElse
from jaxdp.criteria.discounted import Compounding, Discounted
from jaxdp.criteria.multichain import From, Multichain
from jaxdp.criteria.ordered import Ordered
from jaxdp.criteria.total import DiscountedOrTotal, Total, is_thorough
from jaxdp.graph.interior import Capacity
from jaxdp.graph.listing import Listing, can_list
from jaxdp.graph.ordered import find_structure
from jaxdp.methods import Request
from jaxdp.model import MDP, Status, Table, flag
from jaxdp.model.outline import Outline
from jaxdp.model.start import Start
from jaxdp.solver.solution import Solution

#: Gives the outline of the user's model, which keeps it.
type Outliner = Callable[[], Outline | None]
#: Runs a criterion on a model, with the rest of what the user asked for.
type Run = Callable[[Criterion, MDP], Solution]

_UNPROVED = Status.UNCERTIFIED, Status.PRECISION


def criterion_for_discount(
    mdp: MDP, risk: Risk | None = None, temperature: Number | None = None, must_end: bool = False
) -> Criterion:
    """A concrete discount compiles only the code that it needs."""
    if must_end:
        if not is_traced(mdp.discount) and mdp.discount != 1:
            raise ValueError(f"must_end needs a discount of 1, not {mdp.discount}")
        if risk is not None or temperature is not None:
            raise ValueError("must_end goes with neither a risk nor a temperature")
        return Total(must_end=True)
    if mdp.facts.is_faded and (is_traced(mdp.discount) or mdp.discount > 1):
        return Compounding()
    if is_traced(mdp.discount):
        return Discounted() if mdp.continuing or risk is not None else DiscountedOrTotal()
    if float(mdp.discount) < 1:
        return Discounted()
    if risk is not None:
        raise ValueError("a risk has no proved bound at discount 1; use less, or solve_finite")
    return Total()


def _is_long(mdp: MDP) -> bool:
    """Whether passes over the states may be so many that the graph is worth a look."""
    if mdp.num_states <= budgets.DIRECT_LIMIT:
        return False
    if mdp.discount is None or is_traced(mdp.discount):
        return True
    discount = float(mdp.discount)
    enough_work = mdp.num_states >= budgets.LONG_WORK * (1 - discount)
    return discount >= budgets.LONG_DISCOUNT and enough_work


def as_narrow(mdp: MDP) -> MDP:
    tuning = dataclasses.replace(mdp.pairs.tuning, narrow=True)
    return mdp._with(pairs=tuning.applied_to(mdp.pairs))


def narrowed(mdp: MDP, outliner: Outliner) -> MDP:
    """Set to solve its chains by elimination, if it is like a long queue."""
    if not _is_long(mdp):
        return mdp
    if (outline := outliner()) is not None:
        narrow = outline.is_narrow
    else:
        narrow = can_list(mdp.pairs) and _listing(mdp).size <= budgets.THIN_STATE * mdp.num_states
    return as_narrow(mdp) if narrow else mdp


def _listing(mdp: MDP) -> Listing:
    """Its shapes alone."""
    return _shapes_of_listing.eval_shape(mdp.pairs)


_shapes_of_listing = jax.jit(Listing.of)


def _ended_in(solution: Solution, statuses: tuple[Status, ...]) -> bool:
    return not is_traced(solution.status) and int(solution.status) in statuses


def without_fallbacks(mdp: MDP) -> MDP:
    """Set to compile a shorter program, which fails on a hard model."""
    return mdp._with(pairs=mdp.pairs._with(tuning=mdp.pairs.tuning.without_fallbacks))


def _at_first_sight(run: Run, mdp: MDP, general: Criterion, request: Request) -> Solution | None:
    """The default method's solution of a small concrete model, if it needs no fallback."""
    if is_being_traced() or request.max_steps is not None:
        return None
    if type(general) is Total:
        worth_a_try = mdp.num_states <= budgets.FEW_STATES and request.values is None
        general = general._with(retries=False)
    else:
        worth_a_try = mdp.num_states <= budgets.DIRECT_LIMIT
    if not worth_a_try:
        return None
    found = run(general, without_fallbacks(mdp))
    return found if _ended_in(found, (Status.CONVERGED,)) else None


def in_general(
    run: Run, mdp: MDP, outliner: Outliner, general: Criterion, request: Request
) -> Solution:
    """By the way that takes any model and any method."""
    mdp = narrowed(mdp, outliner)
    if type(general) is Total and not is_being_traced():
        found = run(general._with(retries=False), mdp)
        curable = () if is_thorough(request, mdp.num_states) else _UNPROVED
        if not _ended_in(found, (Status.UNBOUNDED, *curable)):
            return found
    return run(general, mdp)


def by_structure(
    run: Run,
    mdp: MDP,
    outliner: Outliner,
    general: Criterion,
    request: Request,
    exact: bool = False,
) -> Solution:
    """`in_general`, with the solve in order before or after it where that may help.

    `exact` says that no reward was rounded.
    """
    if found := _at_first_sight(run, mdp, general, request):
        return found
    must_end, undiscounted = getattr(general, "must_end", False), type(general) is Total
    # Float32 has rounded a discount, and only `Discounted` refuses a traced one that is 1.
    promised = mdp.continuing and is_traced(mdp.discount)
    fits = undiscounted or (mdp.dtype == jnp.float64 and not promised)
    by_state = must_end or request.rtol is not None
    if not (fits and (undiscounted or by_state or _is_long(mdp))):
        return in_general(run, mdp, outliner, general, request)

    ordered = Ordered(must_end=must_end, undiscounted=undiscounted, exact_rewards=exact)
    large = mdp.num_states > budgets.DIRECT_LIMIT
    goes_first = large and (by_state or _gains_by_order(mdp, outliner(), undiscounted))
    may_help = undiscounted or by_state
    if goes_first and can_list(mdp.pairs, dense=True):
        if is_being_traced():
            ordered = ordered._with(capacity=_enough_for(mdp, outliner()))
            return run(OrElse(ordered, general, _UNPROVED), as_narrow(mdp))
        if not _ended_in(found := run(_fitted(ordered, mdp), mdp), _UNPROVED):
            return found
        may_help = int(found.steps) >= budgets.PASSES_BEFORE_KRYLOV

    found = in_general(run, mdp, outliner, general, request)
    # A `tol` that rounding rules out is not worth a long compilation.
    unproved = _ended_in(found, _UNPROVED if request.tol is None else (Status.UNCERTIFIED,))
    if not (unproved and may_help and can_list(mdp.pairs, dense=True)):
        return found
    passes = min(budgets.MAX_STEPS, budgets.LAST_RESORT_ENTRIES // _listing(mdp).size)
    last = run(_fitted(ordered._with(passes=passes), mdp), mdp)
    return found if _ended_in(last, _UNPROVED) and found.error_bound <= last.error_bound else last


def _gains_by_order(mdp: MDP, outline: Outline | None, undiscounted: bool) -> bool:
    """Krylov steps are faster in one wide component, and need less code to be compiled."""
    if outline is None:
        return False
    if not undiscounted and (
        outline.is_tangled or outline.entries > budgets.SPARSE_STATE * outline.size
    ):
        return False
    largest, trapped = outline.cycles
    if largest == 1 or (undiscounted and (outline.is_narrow or _must_pay(mdp, trapped))):
        return True
    return outline.size >= budgets.ORDERED_FROM and largest <= budgets.LARGEST_SHARE * outline.size


def _must_pay(mdp: MDP, states: np.ndarray) -> bool:
    """Whether one of these states is known to have no action that pays 0."""
    assert isinstance(mdp.pairs, Table)
    rewards = mdp.pairs.rewards
    return (
        len(states) > 0
        and not is_traced(rewards)
        and bool(np.asarray(rewards)[:, states].all(0).any())
    )


_find_structure = bounded_jit(find_structure, static=("must_end",))


def _fitted(ordered: Ordered, mdp: MDP) -> Ordered:
    """With a concrete model's structure, and little more room than that needs."""

    def rounded_up(count: int) -> int:
        """To a power of the root of 2, so that other goals in the model share the program."""
        return math.ceil(2 ** (math.ceil(2 * math.log2(max(count, 256))) / 2))

    structure = _find_structure(mdp.pairs, mdp.facts.cancelled, ordered.must_end)
    counts = structure.largest.tolist()
    capacity = Capacity(*map(rounded_up, counts)) if counts[0] else None
    return ordered._with(structure=structure, capacity=capacity)


def _enough_for(mdp: MDP, outline: Outline | None, more_actions: int = 0) -> Capacity | None:
    """Room for any component that a traced model may have."""
    listing = _listing(mdp)
    _, actions, width = listing.shape
    states = mdp.num_states if outline is None else outline.cycles.largest
    pairs, in_tail = states * (actions + more_actions), listing.size - math.prod(listing.shape)
    return Capacity(states, pairs, pairs * width + in_tail) if states > 1 else None


def for_gain(
    run: Run, mdp: MDP, outliner: Outliner, start: Start | None, temperature: Number | None
) -> Solution:
    """The solve for one gain; and after it, given a start, the one for unequal gains."""
    mdp = narrowed(mdp, outliner)
    if start is None:
        return run(Average(), mdp)
    chances, valid = start.distribution(mdp)
    fault = jnp.maximum(mdp.facts.fault, flag(~valid, Status.INVALID_ARGUMENT))
    mdp, one_gain = mdp._with(facts=mdp.facts._with(fault=fault)), Average(spread=True)
    traced, stored = is_being_traced(), can_list(mdp.pairs, dense=True)
    most = budgets.MOST_TABULATED_TRACED if traced else budgets.MOST_TABULATED
    possible = temperature is None and (stored or mdp.num_states**2 * mdp.num_actions <= most)
    if not (possible and traced):
        found = run(From(one_gain, chances), mdp)
        if not (possible and _ended_in(found, (Status.MULTICHAIN,))):
            return found

    total: Criterion = Total(must_end=True)
    if stored and mdp.num_states > budgets.DIRECT_LIMIT:
        ordered = Ordered(must_end=True, capacity=_enough_for(mdp, outliner(), 1))
        total = OrElse(ordered, total, _UNPROVED)
    several: Criterion = Multichain(total)
    if traced:
        several = OrElse(one_gain, several, (Status.MULTICHAIN,))
    return run(From(several, chances), mdp)
