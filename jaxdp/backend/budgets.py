"""How long the solvers try one thing before they try another, or give up.

These decide how fast an answer comes, and whether one comes. No error bound rests on them. A gain
is measured as in `tuning.py`.
"""

import jax.numpy as jnp

from jaxdp.backend.shapes import Integer, Scalar

# Giving up

DEFAULT_TOLERANCE = 1e-6
#: A default solve that rounding stops above this share of the values' size is a failure.
WORST_PRECISION = 1e-3
#: Without `max_steps`: the backups, and the expectations of any kind, before a solve gives up.
MAX_STEPS = 1_000_000
MAX_WORK = 5_000_000
#: A residual this many times below its own rounding error counts as 0, though it still shrinks.
NEGLIGIBLE_RESIDUAL = 1000
#: A discounted solve that is overdue has stalled within this many times the largest cycle that
#: rounding can sustain.
CYCLE_SLACK = 8
#: Where some discounts are 1 or more, the most steps over which their products are added up.
MOST_SUMMED = 200_000
#: The average reward has no rate of convergence to compare with. It has stalled after this many
#: backups without halving, within this many times its rounding error.
AVERAGE_PATIENCE = 1000
#: The gain's default tolerance is relative to the rewards, up to this many times the gain.
MOST_REWARD_OVER_GAIN = 100
#: Up to this many backups without halving, any unchanged policy is tested for unequal gains.
EAGER_MULTICHAIN_TESTS = 32
#: Where gains differ: the most rounds of policy iteration within the end components; and the most
#: entries of the table that a form without rows is turned into, in a concrete and a traced model.
CLASS_ROUNDS, MOST_TABULATED, MOST_TABULATED_TRACED = 5000, 2**26, 2**18
#: Those rounds also stop after this many change no action and gain little.
CLASS_STANDSTILLS = 40
#: The backups with which `optimal_actions` refines the relative values of the average reward.
REFINING_STEPS = 30

# Steps

#: The share of a plain step that is taken for the average reward, and for a chain's long run or a
#: derivative. Any share below 1 makes periodic models settle.
AVERAGE_DAMPING, CHAIN_DAMPING = 0.7, 0.9
#: Gauss-Seidel passes pause after this many fail to halve the residual.
IN_PLACE_PATIENCE = 32
#: Under a risk, policy evaluation is Newton's method, which can cycle. Plain backups take over
#: after this many steps fail to halve the residual.
NEWTON_PATIENCE = 8

# Linear solves

#: The first attempt's budgets. Both are doubled, up to `MAX_DOUBLINGS` times, while it falls short.
KRYLOV_STEPS, PLAIN_STEPS = 20, 16
MAX_DOUBLINGS = 13
#: After each failure in a row Krylov steps pause four times as long, up to 2 to this power.
MAX_PAUSE_EXPONENT = 8
#: The largest system that is ever factorised. Its matrix takes 34 MB.
DIRECT_LIMIT = 2048
#: A factorisation costs about as much as one Krylov step for every so many states.
STATES_A_KRYLOV_STEP = 6
#: A residual within this many times the rounding of its terms counts as solved.
ROUNDING_SLACK = 64
#: A solution whose residual, or whose own rounding, is above this share of `b` is none.
LEAST_ACCURACY = 1e-2
#: After a Krylov step that cut the residual to the first share, one more plain step is expected to
#: cut it too: by the square root of that step's share, or of the second if that is more.
#: Gain: 1.1 on a large sparse model.
FAST_FALL, FASTEST_FALL = 0.25, 0.01
#: The relative residual of the linear solves behind derivatives.
DERIVATIVE_RESIDUAL = 1e-11

# The default method

#: An evaluation aims to cut the residual to this share, or to `ACCURACY_PER_CHANGE` times the share
#: of the states whose action changed, if that is less.
ROUGHEST_EVALUATION, ACCURACY_PER_CHANGE = 0.1, 0.2
#: It stops sooner, at this share of the residual that would just meet the tolerance.
TARGET_MARGIN = 0.9
#: Backups count as fast while each cuts the residual to the first share, give or take the second.
FAST_BACKUP, FAST_BACKUP_SLACK = 0.1, 3
#: After this many backups without halving, it takes `WAITING_STEPS` plain steps, not Krylov steps.
#: Gain: 1.5 on a 300 x 300 grid.
KRYLOV_PATIENCE, WAITING_STEPS = 2, 48
#: Float32 surely cuts a residual to this share, at discounts up to the second.
FLOAT32_RESIDUAL, FLOAT32_DISCOUNT = 1e-5, 0.9999

# Discount 1

#: Up to this many states, the first program that is tried is policy iteration by LU alone.
FEW_STATES = 128
#: The expected lengths of episodes only widen the bound by their error, so this residual will do.
LENGTHS_RESIDUAL = 0.25
#: Values stand in for those lengths if every step costs the same to within this factor.
#: Gain: 2.5 on a 300 x 300 grid.
EVEN_COSTS = 1.25
#: Once they are known, values are evaluated to the tolerance over this many times the longest.
EVALUATION_MARGIN = 16
#: Values tie within this many times their state's own residual and rounding.
TIE_FACTOR = 16
#: Where rounding keeps the bound above the tolerance, breaking ties may widen it this many times.
TIE_BOUND_GROWTH = 4
#: Backups stop tightening the bounds of single states once none falls below this share of itself.
LEAST_SHRINKING = 1 - 1e-6
#: In a user's own form, one expectation serves the pairs whose next values are within this factor.
MAGNITUDES_A_LEVEL = 16
#: An upper bound starts this many times as far above the values as the lower one is below.
FIRST_LIFT = 2.5
#: The margin of an upper bound grows by its first size in this many passes, so that a wide region
#: of tied actions levels out soon.
PASSES_A_MARGIN = 64

# Elimination, and solving a component at a time

#: A model is narrow if a breadth-first search from some state goes `LEAST_DEPTH` levels deep, and
#: `NARROW_RATIO` times as deep as its widest level, which has at most `WIDEST_NARROW` states.
LEAST_DEPTH, NARROW_RATIO, WIDEST_NARROW = 64, 4, 96
#: Where its successors are traced, it is taken for narrow if no state has more entries than this.
THIN_STATE = 9
#: Below discount 1, the graph is looked at only from this many states times steps in the horizon,
#: and from this discount. With less, Krylov steps finish before other code is compiled.
LONG_WORK, LONG_DISCOUNT = 1e7, 0.99
#: Its components are then found only if a state has at most so many entries.
SPARSE_STATE = 32
#: Unless a bound is wanted in each state, a model with cycles is solved a component at a time only
#: from this many states, and if no component has more than this share of them, or it is narrow.
ORDERED_FROM, LARGEST_SHARE = 20_000, 0.5
#: The leak that gives a chain's equation a solution: as a share of the unit roundoff where it is
#: refined away, and in full for the long-run shares.
LEAST_LEAK, VANISHING_LEAK = 1 / 16, {"float64": 1e-40, "float32": 1e-18}
#: Elimination stops once it has spent more than its allowance for the rows so far and so many more.
HEAD_START = 500
#: That allowance, in operations a row: for a narrow chain, such as a corridor; and at first in a
#: component, where passes are the other way.
CHAIN_ALLOWANCE, FIRST_ALLOWANCE = 4000, 200
#: The Gauss-Seidel passes that carry improvements along between two eliminations.
PASSES_A_POLICY = 6
#: Where elimination is too dear: the passes before it is first tried again.
FIRST_PASSES = 16
#: Passes stop when no value moves by more than this share of its tolerance. If the bound then
#: falls short, they go on with a smaller share.
FIRST_CAUTION = 1e-4
#: The passes over one component after which Krylov steps take over. If those fail too, passes get
#: a second turn, in which they may read so many entries.
PASSES_BEFORE_KRYLOV, LAST_RESORT_ENTRIES = 5000, 10**10
#: The passes that may find the ways out of a component whose exits are all alike.
ROUTING_PASSES = 8
#: Each round of a search for end components, or for states that surely end, may peel off only one.
MOST_PEELINGS = 200

# The long run

#: Steps from the uniform distribution, after which its peak is usually in a closed class.
FIRST_STEPS = 8
#: Restarting after 20 Krylov steps, not 80, takes half as long again on a 100-car rental.
LONG_RUN_DOUBLINGS = 2
#: At each attempt, the residuals asked of the balance equations and of the times to an anchor. The
#: first attempt is quick, and enough unless the chain mixes slowly.
LONG_RUN_RESIDUALS = {"float64": [(1e-10, 0.5), (0, 0.05)], "float32": [(1e-6, 0.05), (0, 0.05)]}
#: The default tolerances for the whole bound and for its measured part. In float32 the worst case
#: of rounding is often above 1e-4, though the error is not.
LONG_RUN_TOLERANCES = {"float64": (1e-6, 1e-6), "float32": (1e-3, 1e-4)}

# Limits

#: For each limit and one more: the policies that are kept, the solves before giving up, and the
#: pivots after each solve.
POLICIES_A_ROW, TURNS_A_ROW, PIVOTS_A_ROW = 8, 300, 20
#: The search goes on to this share of the tolerance.
GAP_SHARE = 1 / 16
#: As powers of the unit roundoff, and shares of a metric's size: the excess that counts as none,
#: and how far below its limit a mixture aims.
NEGLIGIBLE_EXCESS, LIMIT_MARGIN = 0.6, 0.65


def discounted_patience(horizon: Scalar) -> Scalar:
    """Backups within which exact arithmetic surely halves the residual."""
    return 10 + horizon * (2 + jnp.log(horizon))


def regularising_discount(roundoff: float, standstills: Scalar) -> Scalar:
    """How far below 1 the average reward's evaluations put the discount. Less makes the values
    larger, and so rounds more; it shrinks only as the solve stands still."""
    least = 30 * roundoff
    return jnp.maximum(least**0.35 * 0.125**standstills, least)


def work_without_fallbacks(states: int) -> int:
    """The expectations after which a factorisation is worth compiling."""
    return 1000 + states


def most_plain_steps(states: int) -> int:
    """In one attempt. A one-way flow needs a step a state before its residual falls at all."""
    return min(4 * states + 500, PLAIN_STEPS << MAX_DOUBLINGS)


def opening_patience(states: int) -> float:
    """Backups without halving at discount 1: enough for values to cross a square grid."""
    return 20 + 4 * states**0.5


def opening_margin(states: int) -> float:
    """How many times the residual a bound at discount 1 is expected to be, before the lengths of
    the episodes are known."""
    return 4 * opening_patience(states)


def most_lifts(states: int | Integer) -> int | Integer:
    """The passes that may raise a bound, or improve a block's policy, before `UNCERTIFIED`."""
    return 5000 + states // 4


def most_gain_doublings(states: int) -> int:
    """The search for a loop that gains doubles its steps this often, to pass 20 a state."""
    return max((20 * states + 1000).bit_length(), 12)


def work_for_ties(states: int) -> int:
    """The expectations to spend on proving that the first tied actions end, which they may do
    only after astronomically many steps. A small model gets enough to reach the factorisation."""
    return 100 + (states if states <= DIRECT_LIMIT else int(states**0.5))
