"""`history`: the iterates that a textbook prints."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PyTree

from jaxdp.backend import bounded_jit, check_memory, whole
from jaxdp.backend.arrays import nan_where, norm
from jaxdp.backend.shapes import Integer, Numbers, Policy, Scalar, Values
from jaxdp.bellman import REST, Bellman
from jaxdp.bellman.reachability import free_loops, lead_to_the_end
from jaxdp.criteria.base import Criterion
from jaxdp.criteria.total import Total
from jaxdp.methods import Evaluation, Iterate, Operators, PolicyIteration, Request
from jaxdp.methods.base import Method, take_step
from jaxdp.methods.inexact import InexactPolicyIteration
from jaxdp.methods.loop import State
from jaxdp.model import MDP, Status, flag
from jaxdp.solver import arguments
from jaxdp.solver.evaluation import evaluate
from jaxdp.solver.plans import criterion_for_discount
from jaxdp.solver.run import differentiable_answer
from jaxdp.solver.solution import PolicyLike, Solution, raise_on_failure


class History(NamedTuple):
    """The result of `history`. After a failure, the values are NaN and the policy is -1.

    Attributes:
        values: `[steps + 1, *mdp.shape]`.
        policy: Action indices of the same shape.
        status: A `Status` code; 0 unless something failed.
    """

    values: Float[Array, " iterates *space"]
    policy: Int[Array, " iterates *space"]
    status: Integer


def history(
    mdp: MDP,
    method: Method,
    steps: int,
    *,
    initial_values: Numbers | None = None,
    initial_policy: PolicyLike | None = None,
) -> History:
    """Exactly `steps` steps of a method, as a textbook prints them: not shifted, and with no bound.

    For policy iteration, `values[k]` is the value of `policy[k]`. For other methods, `values[0]`
    is `initial_values`, and `policy[k]` is greedy for `values[k]`.

    Args:
        mdp: One model, with a discount.
        method: Any but `InexactPolicyIteration`, which is steered by the error bound.
        steps: How many to take.
        initial_values: A number, or an array of shape `mdp.shape`; by default 0.
        initial_policy: `policy[0]`, as `evaluate` takes it. If it is stochastic, policy iteration
            evaluates it, and `policy[0]` shows its likeliest actions.

    Returns:
        Iterates 0 to `steps`.

    Raises:
        ValueError: For a bad argument, or a result that would not fit in memory.
        SolveError: If the values overflow, or a policy has none, on concrete arrays.

    Example:
        >>> mdp = jaxdp.problems.car_rental()
        >>> run = jaxdp.history(mdp, jaxdp.PolicyIteration(), 4, initial_policy=mdp.action_index(0))
        >>> print(np.round(run.values[:, 0, 0]))
        [407. 418. 421. 421. 421.]
    """
    arguments.check_model(mdp)
    if not isinstance(method, Method) or isinstance(method, InexactPolicyIteration):
        raise TypeError(
            "history takes ValueIteration(), PolicyIteration(), ModifiedPolicyIteration() or an "
            f"instance of your own Method, not {method!r}"
        )
    steps, first = whole(steps, "steps"), None
    check_memory(steps * mdp.num_states * 24, f"a history of {steps:,} steps", "take fewer")
    model, request = arguments.as_request(mdp, values=initial_values, policy=initial_policy)
    if method.starts_from_policy and initial_policy is not None:
        is_stochastic = model.follow(initial_policy)[1].actions.ndim == 2
        first = evaluate(model, initial_policy, PolicyIteration()) if is_stochastic else None
    run = _history(model, criterion_for_discount(model), method, request, first, steps)
    raise_on_failure(run.status, mdp)
    return run


class _Certificate(NamedTuple):
    """Of the last exact evaluation; the fields are `Answer`'s."""

    centred: Values
    bound: Scalar
    status: Integer


class _Certifying(Operators):
    """These evaluate a policy by a whole solve, which has a status and derivatives."""

    def __init__(self, bellman: Bellman, criterion: Criterion) -> None:
        super().__init__(bellman)
        self._criterion = criterion

    def evaluate_exactly(self, last: Iterate) -> Evaluation:
        chain = self.equation._with(pairs=self.equation.pairs.under(last.policy))
        answer = differentiable_answer(chain, self._criterion, PolicyIteration(), Request())
        status = flag((answer.results.values == -jnp.inf).any(), Status.UNBOUNDED, answer.status)
        certificate = _Certificate(answer.centred, answer.bound, status)
        return Evaluation(answer.results.values, last._with(carried=certificate))

    def improve(self, evaluation: Evaluation) -> Iterate:
        new, bellman = super().improve(evaluation), self.equation
        if (certificate := new.carried) is None:
            return new
        # Centred values tell actions apart more finely. At discount 1, a tie that is mistaken for
        # a gain can close a loop that never ends.
        margin = bellman.tie_margin(norm(certificate.centred))
        margin += jnp.where(bellman.greatest_discount == 1, 2 * certificate.bound, 0)
        policy = bellman.backup(certificate.centred, evaluation.of.policy, margin).policy
        return new._with(backup=new.backup._replace(policy=policy))


#: One iterate's values, policy and status.
type _Row = tuple[Values, Policy, Integer]


@functools.partial(bounded_jit, static=("steps",))
def _history(
    mdp: MDP,
    criterion: Criterion,
    method: Method,
    request: Request,
    first: Solution | None,
    steps: int,
) -> History:
    """`first` is the evaluation of a stochastic initial policy, which is then iterate 0."""
    fault = arguments.fault_of(mdp, values=request.values)
    operators = _Certifying(Bellman.of(mdp).with_fault(fault), criterion)
    values, policy = request.values, request.policy
    if first is not None:
        values, policy = first.values.ravel(), None
    elif method.starts_from_policy and isinstance(criterion, Total) and values is policy is None:
        policy = _policy_that_ends(operators.equation)

    def step(state: State, _: PyTree) -> tuple[State, _Row]:
        last = state[0]
        new, memory = take_step(method, operators, *state)
        values = (new if method.starts_from_policy else last).previous
        status = flag(~jnp.isfinite(values).all(), Status.OVERFLOW)
        if new.carried is not None:
            status = jnp.where(new.carried.status != 0, new.carried.status, status)
        return (new._with(carried=None), memory), (values, last.policy, status)

    start, length = operators.start(values, policy, jnp.inf), steps + (first is None)
    _, rows = lax.scan(step, (start, method.init(operators, start)), length=length)
    if first is not None:
        row = first.values.ravel(), first.policy.ravel(), first.status
        rows = jax.tree.map(lambda x, rest: jnp.concatenate([x[None], rest]), row, rows)
    iterates, policies, statuses = rows
    status = jnp.where(fault != 0, fault, statuses[(statuses != 0).argmax()])
    shape = (-1, *mdp.shape)
    return History(
        nan_where(iterates, status != 0).reshape(shape),
        jnp.where(status == 0, policies, -1).reshape(shape),
        status,
    )


def _policy_that_ends(bellman: Bellman) -> Policy:
    """At discount 1 the greedy policy may never end, and then it has no values."""
    resting, may_rest = free_loops(bellman, True)
    policy, _ = lead_to_the_end(bellman, jnp.full_like(resting, REST), may_rest)
    ending = jnp.where(policy == REST, resting, policy)
    return jnp.where(bellman.greatest_discount == 1, ending, bellman.backup(None).policy)
