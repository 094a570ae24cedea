"""The words in which answers explain their units and signs."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Mapping

import numpy as np

from jaxdp import MDP
from jaxdp.backend.shapes import Numbers

#: A state's index along each axis.
type State = tuple[int, ...]
#: The exit statuses.
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_NAMES_LISTED = 30


@dataclasses.dataclass(frozen=True)
class Terms:
    """A problem's own words for its steps and its actions."""

    step: str = "step"
    #: What the actions' labels mean.
    actions: str = ""
    #: Puts one label into words.
    action: Callable[..., str] | None = None


def _cars(count: int) -> str:
    return f"{count} car{'s' * (count != 1)}"


def _move(label: int | list[int]) -> str:
    if not np.any(label):
        return "move no cars"
    if not isinstance(label, list):
        return f"move {_cars(abs(label))} from lot {1 + (label < 0)} to lot {2 - (label < 0)}"
    return ", ".join(
        f"lot {lot} {'gains' if cars > 0 else 'gives'} {_cars(abs(cars))}"
        for lot, cars in enumerate(label, 1)
        if cars
    )


CAR_RENTAL = Terms(
    "day",
    "cars moved overnight from lot 1 to lot 2, and if negative from lot 2 to lot 1; "
    "with more lots, the cars that each gains",
    _move,
)
_DIRECTIONS = ("up", "right", "down", "left")
GRID = Terms("step", "0 is up, 1 right, 2 down, 3 left", _DIRECTIONS.__getitem__)
GAMBLER = Terms("flip", "the stake", "stake {}".format)
INVENTORY = Terms("period", "the units ordered", "order {}".format)
SAVINGS = Terms("period", "the wealth kept for the next period", "keep {:.6g}".format)


def note(message: str) -> None:
    """Print to standard error, which keeps standard output free for a table."""
    print(message, file=sys.stderr)


def refuse(options: Mapping[str, object], reason: str) -> None:
    """Raise `ValueError` with the name of the first of these options that was given."""
    for name, value in options.items():
        if value is not None and value is not False and value != []:
            raise ValueError(f"{name} {reason}")


def listed(names: Collection[str]) -> str:
    """The first few names, with commas between."""
    first = [shown(name) for name in names][:_NAMES_LISTED]
    return ", ".join(first + ["..."] * (len(names) > len(first))) or "none"


def shown(cell: object) -> str:
    """A label or a number as text, with control characters escaped."""
    if isinstance(cell, list | tuple):
        return f"({', '.join(map(shown, cell))})"
    text = f"{cell:.6g}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else repr(text)


def _labels(axes: Mapping[str, Numbers], state: State) -> dict[str, str]:
    places = zip(axes.items(), state, strict=True)
    return {name: shown(np.asarray(labels)[i].item()) for (name, labels), i in places}


def state_text(mdp: MDP, state: State) -> str:
    """As in `(14, 3)`."""
    return f"({', '.join(_labels(mdp.states, state).values())})"


def named_state(axes: Mapping[str, Numbers], state: State) -> str:
    """As in `lot_1 = 14, lot_2 = 3`."""
    return ", ".join(f"{name} = {label}" for name, label in _labels(axes, state).items())


@dataclasses.dataclass(frozen=True)
class Legend:
    """What the figures mean, for one criterion."""

    terms: Terms
    costs: bool
    average: bool
    horizon: int | None
    temperature: float | None
    must_end: bool = False
    has_risk: bool = False
    has_limits: bool = False

    @property
    def sign(self) -> int:
        """What rewards and values are multiplied by to be shown."""
        return -1 if self.costs else 1

    @property
    def value_noun(self) -> str:
        return "cost" if self.costs else "value"

    @property
    def reward_noun(self) -> str:
        return "cost" if self.costs else "reward"

    @property
    def value(self) -> str:
        """What is optimised, in words."""
        step, direction = self.terms.step, "lower" if self.costs else "higher"
        if self.average:
            meaning = f"the average {self.reward_noun} a {step} in the long run"
        else:
            span = "" if self.horizon is None else f" over {self.horizon} {step}s"
            meaning = f"the expected sum of each {step}'s {self.reward_noun}{span}, discounted"
        entropy = ", with the temperature's bonus for entropy" if self.temperature else ""
        among = ", among the policies that surely end" if self.must_end else ""
        among += ", for the best policy within the limits" if self.has_limits else ""
        risk = ", adjusted for the risk" if self.has_risk else ""
        return f"{meaning}{risk}{entropy}{among}; {direction} is better"

    @property
    def metric(self) -> str:
        """What a limit is on, in words."""
        step = self.terms.step
        return f"a {step} in the long run" if self.average else "in all from the start, discounted"

    @property
    def dead_end(self) -> str:
        """What an infinite value means."""
        why = "no policy surely ends" if self.must_end else "every policy may go on losing for ever"
        return f"{-self.sign * np.inf} means that {why} from there"

    @property
    def action(self) -> str:
        kind = "the likeliest action" if self.temperature or self.has_limits else "the best action"
        return f"{kind} at the start" + (f": {self.terms.actions}" if self.terms.actions else "")
