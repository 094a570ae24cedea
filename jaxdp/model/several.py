"""What is asked of models that are used together."""

import functools
from collections.abc import Iterable, Sequence

import jax.numpy as jnp

from jaxdp.backend.convert import brief
from jaxdp.backend.shapes import AnyArray
from jaxdp.model.mdp import MDP
from jaxdp.model.precision import check_usable
from jaxdp.model.validation import Facts


def alike(models: Iterable[MDP], user: str) -> list[MDP]:
    """The models, if there are some and they have one shape. `user` is named in messages."""
    if not isinstance(models, Iterable) or isinstance(models, str):
        raise TypeError(f"{user} takes a list of jaxdp.MDP, not {brief(models)}")
    if not (listed := list(models)):
        raise ValueError(f"{user} needs at least one model")
    for number, model in enumerate(listed):
        check_like(listed[0], model, f"{user}: model {number}")
    return listed


def check_like(first: MDP, model: object, name: str) -> None:
    if not isinstance(model, MDP):
        raise TypeError(f"{name} must be a jaxdp.MDP, not {type(model).__name__}")
    model.check_single()
    check_usable(model.dtype)
    aspects = {
        "states of shape": (model.shape, first.shape),
        "actions that number": (model.num_actions, first.num_actions),
        "actions named": (model.action_labels.text, first.action_labels.text),
        "numbers in": (model.dtype, first.dtype),
    }
    for aspect, (own, wanted) in aspects.items():
        if own != wanted:
            raise ValueError(
                f"{name} has {aspect} {own}, but the first has {wanted}; give all the same states "
                "and actions, and forbid those that do not apply"
            )


def combined(all_facts: Sequence[Facts]) -> Facts:
    """Facts that hold for any of these models' rows."""

    def greatest(name: str) -> AnyArray | bool | None:
        known = [x for facts in all_facts if (x := getattr(facts, name)) is not None]
        if not known:
            return None
        return any(known) if isinstance(known[0], bool) else functools.reduce(jnp.maximum, known)

    return all_facts[0]._with(**{name: greatest(name) for name in vars(all_facts[0])})
