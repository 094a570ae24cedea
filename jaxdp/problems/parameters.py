"""Reading a problem's parameters, whether concrete or traced."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdp.backend.arrays import working_dtype, zero_invalid
from jaxdp.backend.convert import as_array, brief, is_traced
from jaxdp.backend.shapes import Condition, Flag, Floats, Number, Numbers, Vector
from jaxdp.model import MDP


def sizes[F: Callable[..., MDP]](
    *names: str, derive: Callable[..., dict[str, int]] | None = None
) -> Callable[[F], F]:
    """Declare the parameters that shape a problem's arrays, so that `sweep` never traces them.

    `derive` is for sizes whose defaults depend on other parameters. `sweep` calls it with all the
    problem's keywords, a traced one as the array of its values, and passes on what it returns.
    """

    def declare(build: F) -> F:
        vars(build).update(static=names, derive_sizes=derive)
        return build

    return declare


def one_of(value: object, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {brief(value)}")
    return value.lower()


@jax.jit(static_argnums=(2, 3))
def _checked(number: Floats, so_far: Condition, least: float, most: float) -> tuple[Floats, Flag]:
    """The number with 0 where it is out of range, and whether all are in range so far."""
    valid = (number >= least) & (number <= most) & jnp.isfinite(number)
    return zero_invalid(number, valid), so_far & valid.all()


class Parameters:
    """Converts parameters to one type, so that `3` and `3.0` share a compilation, and checks
    their ranges: at once if they are concrete, and otherwise through the model's status."""

    def __init__(self) -> None:
        self.dtype = working_dtype()
        self.valid: Condition = True

    def real(
        self,
        value: Numbers,
        name: str,
        least: float = -np.inf,
        most: float = np.inf,
        each: tuple[int, str] | None = None,
    ) -> Any:
        """A finite scalar; or, with `each=(n, noun)`, `[n]` from a scalar or from `n` numbers.

        It is a NumPy array unless it is traced, and becomes a JAX array inside the problem's `jit`.
        """
        if isinstance(value, (float, int)) and least <= value <= most and abs(value) < 1e38:
            return np.array([value] * each[0] if each else value, self.dtype)  # The usual case.
        number = as_array(value, name).astype(self.dtype)
        if number.ndim and (each is None or number.shape != each[:1]):
            several = f" or one for each of the {each[0]} {each[1]}" if each else ""
            raise ValueError(f"{name} must be one number{several}, not of shape {number.shape}")
        if traced := is_traced(number):
            number, self.valid = _checked(number, self.valid, least, most)
        elif not all(least <= x <= most and abs(x) < np.inf for x in np.ravel(number).tolist()):
            limits = f" from {least:g} " + ("up" if most == np.inf else f"to {most:g}")
            wanted = "a finite number" + (limits if least > -np.inf else "")
            raise ValueError(f"{name} must be {wanted}, not {brief(np.asarray(value))}")
        if each and not number.ndim:
            return (jnp if traced else np).full(each[0], number)
        return number

    def histogram(self, value: Numbers, name: str) -> Vector:
        """Counts or probabilities `[n]` of 0, 1, 2, ..., not yet normalised."""
        if len(shape := as_array(value, name).shape) != 1:
            raise ValueError(f"{name} must list the counts or probabilities of 0, 1, 2, ...")
        counts = self.real(value, name, 0, each=(shape[0], "counts"))
        if is_traced(counts):
            self.valid &= counts.sum() > 0
        elif not counts.any():
            raise ValueError(f"{name} must have a positive entry")
        return counts

    def finish(self, mdp: MDP, discount: Number | None, **changes: object) -> MDP:
        """Give a model built under `jit` its discount, which thus stays concrete if it was."""
        mdp = mdp.replace(discount=discount, **changes)
        return mdp if self.valid is True else mdp.require(self.valid, "a parameter is out of range")
