"""The one loop: step, back up, bound the error, and decide whether to go on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxdp.backend.arrays import reduce_together
from jaxdp.backend.batching import narrowing_loop, when
from jaxdp.backend.record import Record
from jaxdp.bellman import elimination
from jaxdp.bellman.elimination import Leaders
from jaxdp.bellman.operator import Backup, Bellman
from jaxdp.criteria.bounds import Criterion, Residual
from jaxdp.model.status import Status, flag

RUNNING = -1
DEFAULT_TOLERANCE = 1e-6
#: A default solve that rounding stops above this share of the values' size is a failure.
WORST_PRECISION = 1e-3
#: Without `max_steps`: the backups, and the applications of the transitions, before giving up.
MAX_STEPS = 1_000_000
MAX_WORK = 5_000_000
_SCATTER_FROM = 2500


class Request(NamedTuple):
    """What the caller asked for; None stands for the default."""

    tol: Any = None
    max_steps: Any = None
    #: `[S]`
    values: Array | None = None
    #: `[S]`
    policy: Array | None = None

    def tolerance(self, size: Array) -> Array:
        return DEFAULT_TOLERANCE * jnp.minimum(1, size) if self.tol is None else self.tol

    def at_floor(self, bound: Array, size: Array, bellman: Bellman) -> Array:
        """The status of a solve that rounding stopped short of its tolerance."""
        # Values of 0, as a fair game's are, have no size; the stakes or the temperature stand in.
        for scale in (bellman.facts.cancelled, bellman.temperature):
            if scale is not None:
                size = jnp.where(size <= bound, jnp.maximum(size, scale), size)
        return flag(self.tol is not None or ~(bound <= WORST_PRECISION * size), Status.PRECISION)

    def exhausted(self, steps: Array, work: Any = 0) -> Array:
        if self.max_steps is None:
            return (steps >= MAX_STEPS) | (work >= MAX_WORK)
        return steps >= self.max_steps


class Iterate(NamedTuple):
    #: `[S]`, centred on 0 if no episode ends: small numbers round less.
    values: Array
    backup: Backup
    residual: Residual
    bound: Array
    #: The span of the residual that would meet the tolerance.
    goal: Array
    #: The span when it last halved, and the backups since then.
    record: Array
    idle: Array
    #: The steps so far that changed no action and did not cut the span tenfold.
    standstills: Array
    steps: Array
    work: Array
    status: Array
    leaders: Leaders | None = None


class Answer(NamedTuple):
    """A solve's flat result, before derivatives are attached."""

    values: Array
    #: `[S]`: the values less a constant, without the rounding that adding it brings.
    centred: Array
    policy: Array
    log_probabilities: Array | None
    gain: Array
    bound: Array
    status: Array
    steps: Array
    culprit: Array

    @staticmethod
    def of(end: Iterate, values: Array, gain: Array) -> "Answer":
        backup = end.backup
        return Answer(
            values=values,
            centred=backup.values,
            policy=backup.policy,
            log_probabilities=backup.log_probabilities,
            gain=gain,
            bound=end.bound,
            status=end.status,
            steps=end.steps,
            culprit=jnp.int32(-1),
        )


class Rescue(NamedTuple):
    """It runs between two runs of the loop, because XLA compiles a small model's loop into a
    single kernel only if nothing heavy is inside."""

    #: Of the method's memory.
    needed: Callable[[Any], Array]
    #: Returns better values for the last backup's policy, and the new memory.
    run: Callable[[Iterate, Any], tuple[Array, Any]]


class Method(Record):
    """A rule for the next values. The loop does the backups, the bound and the stopping."""

    def start(self) -> Any:
        """The method's own memory."""
        return ()

    def step(self, criterion: Criterion, at: Iterate, memory: Any) -> tuple[Array, Any, Any]:
        """The next values `[S]`, the memory, and the applications of the transitions spent."""
        raise NotImplementedError

    def rescue(self, criterion: Criterion) -> "Rescue | None":
        """A rare and heavy step, if the method has one."""
        return None

    def opening(self) -> "Method | None":
        """What to run at discount 1 before any policy is known to end."""
        return self


def centre(bellman: Bellman, values: Array) -> tuple[Array, Array]:
    """The values without their offset, and their norm afterwards."""
    low, high = reduce_together(least=[values], most=[values])
    offset = jnp.where(bellman.closed, low / 2 + high / 2, 0)
    return values - offset, jnp.maximum(offset - low, high - offset)


def fixed_point(criterion: Criterion, method: Method, request: Request, fault: Array) -> Iterate:
    """Iterate until the status is settled. With a `fault`, that is the status at once."""
    bellman = criterion.bellman._with(ranks=elimination.pays(criterion.bellman))

    def judge(values: Array, backup: Backup, r: Residual, last: Iterate, work: Any) -> Iterate:
        slope, floor, size = criterion.bound(r)
        bound, tolerance = slope * r.span + floor, request.tolerance(size)
        halved = r.span < last.record / 2
        idle = jnp.where(halved, 0, last.idle + 1)
        steps, work = last.steps + 1, last.work + work + 1
        # A value that decays to 0 would shrink the span for ever, long after that stops counting.
        spent = (r.span >= last.residual.span) | (r.span <= r.rounding / 1000)
        in_noise = (r.span <= 2 * r.rounding) & spent
        at_floor = (in_noise & (r.gap <= r.rounding)) | criterion.stalled(r, idle)

        status = flag(request.exhausted(steps, work), Status.MAX_STEPS, RUNNING)
        status = jnp.where(at_floor, request.at_floor(bound, size, bellman), status)
        status = flag(~jnp.isfinite(r.span + size), Status.OVERFLOW, status)
        status = flag((bound <= tolerance) & (bound < jnp.inf), Status.CONVERGED, status)
        noise = 2 * bellman.roundoff * jnp.maximum(-r.bottom, r.top)
        goal = jnp.fmax((tolerance - floor) / slope, noise)
        record = jnp.where(halved, r.span, last.record)
        standstills = last.standstills + ((r.changed == 0) & (r.span > last.residual.span / 10))
        return Iterate(
            values, backup, r, bound, goal, record, idle, standstills, steps, work, status
        )

    def advance(carry: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        last, memory = carry
        leaders = None if last.leaders is None else last.leaders.caught_up(bellman)
        values, memory, work = method.step(criterion, last._replace(leaders=leaders), memory)
        values, size = centre(bellman, values)
        margin = bellman.tie_margin(size)
        if leaders is None:
            backup = bellman.backup(values, last.backup.policy, margin)
        else:
            backup, leaders = leaders.moved_to(bellman, values).backup(bellman, size, margin)
        residual = Residual.of(bellman, values, size, backup, last.backup.policy)
        at = judge(values, backup, residual, last, work)
        refuted = criterion.refute(values, backup, residual, at.idle)
        status = jnp.where(refuted != 0, refuted, at.status)
        return at._replace(status=status, leaders=leaders), memory

    values, size, backup = _first_backup(bellman, request)
    residual = Residual.of(bellman, values, size, backup, None)
    never, zero = jnp.array(jnp.inf, bellman.dtype), jnp.int32(0)
    before = Iterate(values, backup, residual._replace(high=never), *[never] * 3, *[zero] * 5)  # type: ignore[arg-type]
    first = judge(values, backup, residual, before, 0)
    first = first._replace(status=jnp.where(fault != 0, fault, first.status))
    if bellman.ranks:
        leaders = Leaders.of(bellman, values, size, backup)
        first = first._replace(backup=backup._replace(runner_up=None), leaders=leaders)
    start, rescue = (first, method.start()), method.rescue(criterion)

    def running(carry: tuple[Iterate, Any]) -> Array:
        return carry[0].status == RUNNING

    if rescue is None:
        return narrowing_loop(running, advance, start)[0]

    def rescued(carry: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        # With no residual left, the next step takes these values as they are.
        at = carry[0]
        values, memory = rescue.run(at._replace(leaders=None), carry[1])
        backup = at.backup._replace(values=values + at.backup.gap)
        residual = at.residual._replace(
            low=-at.residual.span / 2, high=at.residual.span / 2, changed=0 * at.residual.changed
        )
        return at._replace(values=values, backup=backup, residual=residual), memory

    def stretch(carry: tuple[Iterate, Any]) -> tuple[Iterate, Any]:
        carry = narrowing_loop(lambda c: running(c) & ~rescue.needed(c[1]), advance, carry)
        return when(running(carry), rescued, carry)

    return lax.while_loop(running, stretch, start)[0]


def _first_backup(bellman: Bellman, request: Request) -> tuple[Array, Array, Backup]:
    """The centred initial values, their norm, and a backup that keeps the policy."""
    zeros = jnp.zeros(bellman.pairs.shape[0], bellman.dtype)
    values, size = zeros, zeros[0]
    if request.values is None and request.policy is None:
        return values, size, bellman.backup(None, _scattered(bellman))
    # If zero is the answer, no other start ever meets a tolerance relative to it.
    solved = (bellman.backup(None).values == 0).all()
    if request.values is not None:
        values, size = centre(bellman, jnp.where(solved, 0, request.values))
    start = None if request.values is None else values
    margin = jnp.where(solved, 0, jnp.inf).astype(bellman.dtype)
    return values, size, bellman.backup(start, request.policy, margin)


def _scattered(bellman: Bellman) -> Array | None:
    """Arbitrary actions to break the first ties with, in a large model whose episodes end.

    Far from the end all actions tie. If all those states took the first, news of the end could
    cross only one of them for each backup; through a mix it spreads during evaluation too.
    """
    states, actions = bellman.pairs.shape
    if bellman.facts.episodic is None or states < _SCATTER_FROM:
        return None
    mixed = jnp.arange(states, dtype=jnp.uint32) * jnp.uint32(2654435761)
    mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(2246822519)
    return ((mixed >> 8) % actions).astype(jnp.int32)
