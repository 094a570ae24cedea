"""The interface of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
from jaxtyping import PyTree

from jaxdp.backend import Record
from jaxdp.backend.shapes import Flag, Values
from jaxdp.methods.iterate import Iterate
from jaxdp.methods.operators import Operators


class Rescue(NamedTuple):
    """A rare and heavy evaluation. It runs between two runs of the loop, because XLA compiles a
    small model's loop into a single kernel only if nothing heavy is inside."""

    #: Of the method's memory.
    is_needed: Callable[[PyTree], Flag]
    #: From the last iterate and the memory, to the values of its policy and the new memory.
    run: Callable[[Iterate, PyTree], tuple[Values, PyTree]]


class Method(Record, ABC):
    """A rule that takes one iterate to the next. `solve` repeats it, bounds the error and stops.

    The bound comes from the last backup alone, so a poor method is slow or fails, but is never
    wrong. A subclass declares its settings as annotated fields, with `static()` for those that
    shape the program, and defines `step`.

    Attributes:
        starts_from_policy: Set it in a class whose step begins by evaluating the policy exactly.
            `history` then pairs each policy with that policy's own values, and at discount 1 the
            first policy is one that reaches a terminal state.
    """

    starts_from_policy: ClassVar[bool] = False

    def init(self, bellman: Operators, first: Iterate) -> PyTree:
        """The method's own memory, before the first step.

        Args:
            bellman: The operations on the model.
            first: A backup of the initial values.

        Returns:
            Any pytree of arrays; by default an empty one.
        """
        return ()

    @abstractmethod
    def step(self, bellman: Operators, last: Iterate, memory: PyTree) -> tuple[Iterate, PyTree]:
        """Take one step. It is traced by JAX, inside a `lax.while_loop`.

        Args:
            bellman: The operations on the model.
            last: The iterate from the step before.
            memory: What `init`, or that step, returned.

        Returns:
            An iterate from `bellman.backup` or `bellman.improve`; and the new memory, with the
            shapes and types of the old.
        """

    def rescue(self, bellman: Operators) -> Rescue | None:
        """What to do when the method's own evaluation stalls, if it has a way out."""
        return None

    def before_any_policy_ends(self) -> Method:
        """What to run at discount 1, where a policy's equation may have no solution."""
        return self


def take_step(
    method: Method, operators: Operators, last: Iterate, memory: PyTree
) -> tuple[Iterate, PyTree]:
    """`method.step`, which may be a user's."""
    layout: Callable[[PyTree], object] = jax.tree.structure
    match method.step(operators, last, memory):
        case (Iterate() as new, kept) if layout(kept) == layout(memory):
            return new, kept
    raise TypeError(
        f"{type(method).__name__}.step must return (iterate, memory), where the iterate comes "
        "from bellman.backup or bellman.improve, and the memory is laid out as init returned it"
    )
