"""The words in which answers explain their units and signs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdp import MDP


@dataclasses.dataclass(frozen=True)
class Terms:
    """How a problem's users speak."""

    step: str = "step"
    #: What an action's label means; and one label in words.
    actions: str = ""
    action: Callable[[Any], str] | None = None


def _cars(count: int) -> str:
    return f"{count} car{'s' * (count != 1)}"


def _move(label: Any) -> str:
    gains = (-label, label) if np.ndim(label) == 0 else label
    if not any(gains):
        return "move no cars"
    if len(gains) == 2:
        return f"move {_cars(abs(label))} from lot {1 + (label < 0)} to lot {2 - (label < 0)}"
    return ", ".join(
        f"lot {lot} {'gains' if cars > 0 else 'gives'} {_cars(abs(cars))}"
        for lot, cars in enumerate(gains, 1)
        if cars
    )


PLAIN = Terms()
CAR_RENTAL = Terms(
    "day",
    "cars moved overnight from lot 1 to lot 2, and if negative from lot 2 to lot 1; "
    "with more lots, the cars that each gains",
    _move,
)
GRID = Terms(
    "step", "0 is up, 1 right, 2 down, 3 left", ("up", "right", "down", "left").__getitem__
)
GAMBLER = Terms("flip", "the stake", "stake {}".format)
INVENTORY = Terms("period", "the units ordered", "order {}".format)
SAVINGS = Terms("period", "the wealth kept for the next period", "keep {:.6g}".format)


def shown(cell: Any) -> str:
    """Text as it is, but for characters that a terminal would obey."""
    if isinstance(cell, list | tuple):
        return f"({', '.join(map(shown, cell))})"
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)


def state_labels(mdp: MDP, place: tuple[int, ...]) -> list[Any]:
    return [np.asarray(axis)[i].item() for axis, i in zip(mdp.states.values(), place, strict=True)]


def named_state(names: Any, labels: Any) -> str:
    """As in `lot_1 = 14, lot_2 = 3`."""
    return ", ".join(f"{name} = {shown(label)}" for name, label in zip(names, labels, strict=True))


@dataclasses.dataclass(frozen=True)
class Legend:
    """What the figures mean, for one criterion."""

    terms: Terms
    costs: bool
    average: bool
    horizon: int | None
    temperature: float | None

    @property
    def sign(self) -> int:
        """What rewards and values are multiplied by to be shown."""
        return -1 if self.costs else 1

    @property
    def amount(self) -> str:
        return "cost" if self.costs else "reward"

    @property
    def value(self) -> str:
        """What is optimised."""
        step, direction = self.terms.step, "lower" if self.costs else "higher"
        if self.average:
            meaning = f"the average {self.amount} a {step} in the long run"
        else:
            span = "" if self.horizon is None else f" over {self.horizon} {step}s"
            meaning = f"the expected sum of each {step}'s {self.amount}{span}, discounted"
        entropy = ", with the temperature's bonus for entropy" if self.temperature else ""
        return f"{meaning}{entropy}; {direction} is better"

    @property
    def action(self) -> str:
        kind = "the likeliest action" if self.temperature else "the best action"
        return f"{kind} at the start" + (f": {self.terms.actions}" if self.terms.actions else "")

    def long_run(self, meaning: str) -> str:
        """`meaning` says what is counted in one step."""
        average = f"on an average {self.terms.step} of the best policy's long run, not discounted"
        return f"{average}: {meaning[:1].lower()}{meaning[1:].rstrip('.')}"

    def baseline(self, where: str) -> dict[str, str]:
        """`where` says which state the loss is for."""
        step = self.terms.step
        kind = f"a {step} in the long run" if self.average else f"in all, discounted, {where}"
        return {
            "baseline_loss": f"what keeping the baseline loses against the best policy {kind}",
            "baseline_loss_per_step": f"its loss on an average {step} in the long run, not "
            "discounted; negative if the baseline does better there by doing worse sooner",
            "baseline_states_differing": "the states in which the two take different actions",
        }
