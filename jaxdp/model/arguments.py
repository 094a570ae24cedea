"""The shapes and types of `MDP`'s arguments. Their numbers are `validation`'s to check."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxdp.backend import spelled
from jaxdp.backend.arrays import working_dtype
from jaxdp.backend.convert import as_array, as_floats, is_traced, snapshot
from jaxdp.backend.shapes import AnyArray, Numbers
from jaxdp.backend.tuning import CPU
from jaxdp.forms.base import Form
from jaxdp.forms.dense import Dense
from jaxdp.model.labels import Space
from jaxdp.model.precision import before_narrowing
from jaxdp.model.validation import WIDEST_TOLERANCE

type Metrics = Mapping[str, Numbers | Partial]

#: Other orders of a tensor's axes, and the transposition that mends each.
_OTHER_ORDERS = {
    "[A, S, S], as in pymdptoolbox": (1, 0, 2),
    "[A, next S, S]": (2, 0, 1),
    "[S, next S, A]": (0, 2, 1),
    "[next S, A, S]": (2, 1, 0),
}


def as_form(transitions: Numbers | Form) -> Form:
    if isinstance(transitions, Form):
        return transitions
    if hasattr(transitions, "tocsr"):
        raise ValueError("pass a SciPy sparse matrix as Sparse.from_scipy(matrix, num_actions)")
    tensor = as_floats(transitions, "transitions")
    shape = tensor.shape
    if len(shape) != 3 or shape[0] != shape[2] or tensor.size == 0:
        raise ValueError(f"transitions must have shape [S, A, S], not {shape}{order_hint(tensor)}")
    return Dense(tensor, CPU)


def order_hint(tensor: AnyArray) -> str:
    """Advice for a tensor whose axes seem to be in another order; empty if they do not."""
    if tensor.ndim != 3 or tensor.size == 0:
        return ""
    if tensor.shape[0] == tensor.shape[2] and _has_whole_rows(tensor):
        return ""
    for order, axes in _OTHER_ORDERS.items():
        moved = tensor.transpose(axes)
        if moved.shape[0] == moved.shape[2] and (is_traced(moved) or _has_whole_rows(moved)):
            return f"; the axes seem to be in the order {order}: pass transitions.transpose{axes}"
    return ""


def _has_whole_rows(tensor: AnyArray) -> bool:
    """Whether every row sums to 1, or is empty as a forbidden one may be; and not all are."""
    sums = np.sum(np.asarray(tensor), 2)
    whole = np.abs(sums - 1) <= WIDEST_TOLERANCE
    return bool(whole.any() and (whole | (sums == 0)).all())


def as_rewards(rewards: AnyArray, shape: tuple[int, int]) -> AnyArray:
    if not 1 <= rewards.ndim <= 3 or rewards.shape[:2] != shape[: rewards.ndim]:
        swapped = "; their first two axes seem swapped" if rewards.shape[:2] == shape[::-1] else ""
        raise ValueError(
            f"rewards must have shape [S], [S, A] or [S, A, successors] with (S, A) = {shape}, "
            f"not {rewards.shape}{swapped}"
        )
    return before_narrowing(rewards, working_dtype())


def by_state(value: Numbers, name: str, space: Space, *trailing: int) -> AnyArray:
    """An array whose leading axes are the state space's, flat or not, made flat."""
    array = as_array(value, name)
    flat = (space.size, *trailing)
    if array.shape not in (flat, (*space.shape, *trailing)):
        raise ValueError(f"{name} must have shape {flat}, not {array.shape}")
    return array.reshape(flat)


def as_mask(value: Numbers | None, name: str, space: Space, *trailing: int) -> Any:
    if value is None:
        return None
    mask = by_state(value, name, space, *trailing)
    if mask.dtype != bool and not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} must be a mask of booleans, not a list of indices")
    return mask.astype(bool)


def as_metrics(metrics: Metrics | None, space: Space, actions: int) -> dict[str, Partial]:
    """Each metric as a function that returns its array `[S, A]`."""
    lazy = {}
    for name, metric in (metrics or {}).items():
        if name == "reward":
            raise ValueError("a metric cannot be named 'reward', which long_run uses")
        if not callable(metric):
            metric = Partial(jnp.asarray, by_state(metric, name, space, actions))
        if not isinstance(metric, Partial):
            raise ValueError(
                f"the metric {name!r} must be an array [S, A], or a jax.tree_util.Partial that "
                "returns one, and not a function of the state"
            )
        lazy[name] = metric
    return snapshot(lazy)


def as_discount(discount: AnyArray, dtype: np.dtype) -> AnyArray:
    """A scalar of the model's type. A concrete one stays concrete, so that `solve` can leave
    the code for discount 1 out of its program."""
    if is_traced(discount):
        return discount.astype(dtype)
    if not 0 <= float(discount) <= 1:
        raise ValueError(f"discount must be between 0 and 1, not {discount}")
    if np.asarray(discount, dtype) == 1 > float(discount):
        remedy = spelled("{more_digits}")
        raise ValueError(f"a discount of {discount} rounds to 1 in {dtype}; {remedy}")
    return np.array(discount, dtype)
