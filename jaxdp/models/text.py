"""Text labels inside traced functions.

Text cannot be traced, so a function is handed a label's position. That position still knows its
labels, so that `action == "search"` means what it says.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from jax import Array

from jaxdp.backend.tracing import comparing_text
from jaxdp.models.labels import Labels
from jaxdp.models.names import unknown_name

_stand_ins = contextvars.ContextVar[list[tuple[Array, Labels]]]("stand_ins")


@contextlib.contextmanager
def comparable() -> Iterator[None]:
    """While a function is traced: `stand_in`s compare rightly with text, and nothing else may."""
    token = _stand_ins.set([])
    try:
        with comparing_text(_compare):
            yield
    finally:
        _stand_ins.reset(token)


def stand_in(labels: Labels, place: Array) -> Array:
    """The traced `place`, which from now on stands for its text among `labels`."""
    _stand_ins.get().append((place, labels))
    return place


def position(labels: Labels, name: str) -> int:
    if labels.text is None:
        raise ValueError(f"{name!r} is text, but the labels that it stands among are numbers")
    if name not in labels.text:
        raise unknown_name("label", name, labels.text)
    return labels.text.index(name)


def _compare(traced: Array, name: str) -> Array:
    for place, labels in _stand_ins.get():
        if place is traced:
            return traced == position(labels, name)
    raise ValueError(
        f"a number is compared with the text {name!r}. Only a label that is text can be, just as "
        "the function receives it; anything computed from it is a position, so compare that "
        f"with the position of {name!r}"
    )
