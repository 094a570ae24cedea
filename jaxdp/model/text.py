"""Text labels inside traced functions.

Text cannot be traced, so a function is handed a label's position. That position still knows its
labels, so that `action == "search"` means what it says, and so that positions among different
labels are not taken for each other.
"""

import contextvars
from collections.abc import Callable, Iterable

from jax import ShapeDtypeStruct
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from jaxdp.backend import brief
from jaxdp.backend.program import Program
from jaxdp.backend.shapes import Flag, Integer
from jaxdp.backend.tracing import comparing_text
from jaxdp.model.names import unknown_name

type Names = tuple[str, ...]

#: The primitives whose result is one of their operands.
_COPYING = ("select_n", "convert_element_type", "broadcast_in_dim", "squeeze", "reshape")

#: In the trace that is under way: each position by its mark, with the labels that it is among.
_marked = contextvars.ContextVar[dict[str, tuple[Integer, Names]]]("marked")


def trace(function: Callable[..., object], *examples: ShapeDtypeStruct) -> Program:
    """`Program.trace`, for a function that calls `among`."""
    marked: dict[str, tuple[Integer, Names]] = {}
    token = _marked.set(marked)
    try:
        with comparing_text(_compare):
            program = Program.trace(function, *examples)[0]
    except TypeError as error:
        if type(error) is not TypeError or not marked:
            raise
        raise ValueError(
            "text cannot be traced, so a text label is a position: to choose one, write "
            "jnp.where(ok, labels.index('new'), state), and to look one up, index a jnp.array. "
            f"The function raised: {str(error).splitlines()[0][:200]}"
        ) from error
    finally:
        _marked.reset(token)
    if marked:
        jaxpr, labels = program.code.jaxpr, {mark: names for mark, (_, names) in marked.items()}
        _follow(jaxpr, [set() for _ in jaxpr.invars], labels)
    return program


def among(names: Names, place: Integer) -> Integer:
    """The traced `place`, marked as a position among these text labels."""
    marked = _marked.get()
    mark = f"label {len(marked)}"
    marked[mark] = checkpoint_name(place, mark), names
    return marked[mark][0]


def position(names: Names | None, name: str) -> int:
    if names is None:
        raise ValueError(f"{name!r} is text, but the labels that it stands among are numbers")
    if name not in names:
        raise unknown_name("label", name, names)
    return names.index(name)


def _compare(traced: Integer, name: str) -> Flag:
    for place, names in _marked.get().values():
        if place is traced:
            return traced == position(names, name)
    raise ValueError(
        f"a number is compared with the text {name!r}. Only a label that is text can be, just as "
        "the function receives it; anything computed from it is a position, so compare that "
        f"with the position of {name!r}"
    )


def _follow(
    jaxpr: core.Jaxpr, given: list[set[Names]], labels: dict[str, Names]
) -> list[set[Names]]:
    """For each result, the labels among which it is a position, as far as copies show."""
    found = dict(zip(jaxpr.invars, given, strict=True))

    def of(atoms: Iterable[object]) -> list[set[Names]]:
        return [found.get(x, set()) if isinstance(x, core.Var) else set() for x in atoms]

    for eqn in jaxpr.eqns:
        name, operands = eqn.primitive.name, of(eqn.invars)
        together = set[Names]().union(*operands)
        if name == "name" and eqn.params["name"] in labels:
            found[eqn.outvars[0]] = {labels[eqn.params["name"]]}
            _check_agree(together | found[eqn.outvars[0]])
        elif name in ("eq", "ne"):
            _check_agree(together)
        elif name in _COPYING:
            found[eqn.outvars[0]] = together
        elif name in ("jit", "cond"):
            inputs = operands if name == "jit" else operands[1:]
            ways = [_follow(inner, inputs, labels) for inner in core.jaxprs_in_params(eqn.params)]
            found |= {x: set().union(*y) for x, *y in zip(eqn.outvars, *ways, strict=True)}
    return of(jaxpr.outvars)


def _check_agree(lists: set[Names]) -> None:
    """Raise `ValueError` if a name stands at different positions in these lists."""
    places: dict[str, tuple[int, Names]] = {}
    for names in sorted(lists):
        for place, name in enumerate(names):
            if places.setdefault(name, (place, names))[0] != place:
                raise ValueError(
                    f"a position among {brief(names)} is used as one among "
                    f"{brief(places[name][1])}, where {name!r} stands elsewhere; list both in one "
                    "order, or convert with jnp.array([states.index(x) for x in actions])[action]"
                )
