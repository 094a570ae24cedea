"""The shapes and types of `MDP`'s arguments. Their numbers are `validation`'s to check."""

from typing import Any

import numpy as np

from jaxdp.models.convert import as_array, as_floats, is_traced
from jaxdp.models.dense import Dense
from jaxdp.models.form import Form
from jaxdp.models.labels import Space


def as_form(transitions: Any) -> Form:
    if isinstance(transitions, Form):
        return transitions
    if hasattr(transitions, "tocsr"):
        raise ValueError("pass a SciPy sparse matrix as Sparse.from_scipy(matrix, num_actions)")
    tensor = as_floats(transitions, "transitions")
    shape = tensor.shape
    if len(shape) != 3 or shape[0] != shape[2] or tensor.size == 0:
        message = f"transitions must have shape [S, A, S], not {shape}"
        raise ValueError(message + (order_hint(tensor) if len(shape) == 3 else ""))
    return Dense(tensor)


def order_hint(tensor: Any) -> str:
    """Advice for a tensor whose axes seem to be in another order; empty if they do not."""
    first, second, third = tensor.shape

    def sums_to_one(axis: int) -> bool:
        return not is_traced(tensor) and np.allclose(np.sum(tensor, axis), 1, atol=1e-3)

    if second == third != first and sums_to_one(1) and not sums_to_one(2):
        order, axes = "[A, next S, S]", (2, 0, 1)
    elif second == third != first:
        order, axes = "[A, S, S], as in pymdptoolbox", (1, 0, 2)
    elif first == second and (first != third or sums_to_one(1)):
        order, axes = "[S, next S, A]", (0, 2, 1)
    elif first == third and sums_to_one(0):
        order, axes = "[next S, A, S]", (2, 1, 0)
    else:
        return ""
    return f"; the axes seem to be in the order {order}: pass transitions.transpose{axes}"


def as_rewards(rewards: Any, shape: tuple[int, int]) -> Any:
    rewards = as_array(rewards, "rewards")
    if not 1 <= rewards.ndim <= 3 or rewards.shape[:2] != shape[: rewards.ndim]:
        swapped = "; their first two axes seem swapped" if rewards.shape[:2] == shape[::-1] else ""
        raise ValueError(
            f"rewards must have shape [S], [S, A] or [S, A, successors] with (S, A) = {shape}, "
            f"not {rewards.shape}{swapped}"
        )
    return rewards


def by_state(value: Any, name: str, space: Space, *trailing: int) -> Any:
    """An array whose leading axes are the state space's, flat or not, made flat."""
    array = as_array(value, name)
    flat = (space.size, *trailing)
    if array.shape not in (flat, (*space.shape, *trailing)):
        raise ValueError(f"{name} must have shape {flat}, not {array.shape}")
    return array.reshape(flat)


def as_mask(value: Any, name: str, space: Space, *trailing: int) -> Any:
    if value is None:
        return None
    mask = by_state(value, name, space, *trailing)
    if mask.dtype != bool and not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise ValueError(f"{name} must be a mask of booleans, not a list of indices")
    return mask.astype(bool)


def as_discount(discount: Any, dtype: Any) -> Any:
    """A scalar of the model's type. A concrete one stays concrete, so that `solve` can leave
    the code for discount 1 out of its program."""
    if discount is None:
        return None
    discount = as_array(discount, "discount")
    if discount.ndim:
        raise ValueError(f"discount must be a scalar, not {discount.shape}; use vmap or sweep")
    if is_traced(discount):
        return discount.astype(dtype)
    if not 0 <= float(discount) <= 1:
        raise ValueError(f"discount must be between 0 and 1, not {discount}")
    if np.asarray(discount, dtype) == 1 > float(discount):
        raise ValueError(f"a discount of {discount} rounds to 1 in {dtype}; use float64")
    return np.asarray(discount, dtype)
