"""Write docs/reference.md from the public names' docstrings. A test checks that it is current."""

import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxdp.backend.signatures import signature_of

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
MODULES = ["jaxdp", "jaxdp.methods", "jaxdp.risk", "jaxdp.problems", "jaxdp.io", "jaxdp.plot"]
LISTS = ("Args", "Attributes", "Metrics", "Raises")
SECTION = re.compile(r"^(Args|Attributes|Metrics|Returns|Raises|Example):\n", re.MULTILINE)
WIDTH = 96
#: Members that only the package's other files use.
INTERNAL = {
    "Iterate": "spending towards",
    "MDP": "check_single follow for_solving",
    "Method": "before_any_policy_ends rescue",
    "Operators": (
        "chain corrected correction_equation evaluate_exactly inverse maximise shifted start"
    ),
}

INTRODUCTION = """\
# Reference

`python scripts/reference.py` makes this page from the docstrings; edit those.

`S` counts the states and `A` the actions. The examples assume `jax`, `jnp`, `np` and `jaxdp`, and
`jax.config.update("jax_enable_x64", True)`.
"""


class Entry(NamedTuple):
    """A public function or class, or a member of such a class."""

    name: str
    doc: str
    #: None for what users do not call: a property, a result or a constant.
    signature: inspect.Signature | None
    is_member: bool = False


def entries(module_name: str) -> Iterator[Entry]:
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=str.casefold):
        thing = getattr(module, name)
        doc = inspect.cleandoc(thing.__doc__ or "")
        is_made_for_users = inspect.isclass(thing) and "Args:" not in doc
        yield Entry(f"{module_name}.{name}", doc, None if is_made_for_users else _signature(thing))
        if inspect.isclass(thing):
            yield from _members(thing)


def _members(owner: type) -> Iterator[Entry]:
    """Those that the class adds for users. What it overrides is described under its base."""
    internal = INTERNAL.get(owner.__name__, "").split()
    for name, member in vars(owner).items():
        if name in internal or any(hasattr(base, name) for base in owner.__bases__):
            continue
        is_property = isinstance(member, property | functools.cached_property)
        if not name.startswith("_") and (is_property or inspect.isroutine(member)):
            member = getattr(owner, name)
            signature = None if is_property else _signature(member)
            yield Entry(f"{owner.__name__}.{name}", inspect.getdoc(member) or "", signature, True)


def _signature(function: Callable[..., object]) -> inspect.Signature:
    parameters = signature_of(function).parameters.values()
    return inspect.Signature([p for p in parameters if p.name != "self"])


def _call(entry: Entry, signature: inspect.Signature) -> str:
    """The call without its types, which the docstring gives in words."""
    plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    call = entry.name.rpartition(".")[2] + str(signature.replace(parameters=plain))
    call = re.sub(r"<function (\w+) at 0x\w+>", r"\1", call)
    lines = textwrap.wrap(call, WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```text", *lines, "```"])


def sections(doc: str) -> dict[str, str]:
    """A Google-style docstring's parts by their headings; the opening has the heading ""."""
    opening, *rest = SECTION.split(doc)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    return {"": opening.strip(), **dict(zip(rest[::2], bodies, strict=True))}


def items(body: str) -> list[tuple[str, str]]:
    """The names and descriptions in a section such as Args."""
    parts = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
    return [(name, text) for name, _, text in parts]


def _markdown(heading: str, body: str) -> str:
    if heading == "Example":
        return f"```pycon\n{body}\n```"
    if heading in LISTS:
        bullets = (f"- `{name}`: {text}" for name, text in items(body))
        wrapped = (
            textwrap.fill(x, WIDTH, subsequent_indent="  ", break_on_hyphens=False) for x in bullets
        )
        return f"**{heading.replace('Args', 'Arguments')}**\n\n" + "\n".join(wrapped)
    return f"**{heading}:** {body}" if heading else body


def page() -> str:
    contents, parts = [], []
    for module in MODULES:
        found = list(entries(module))
        names = [entry.name for entry in found if not entry.is_member]
        links = (f"[{x.rpartition('.')[2]}](#{x.replace('.', '').lower()})" for x in names)
        contents.append(f"| `{module}` | {', '.join(links)} |")
        parts.append(f"## `{module}`")
        for entry in found:
            parts.append(f"{'####' if entry.is_member else '###'} `{entry.name}`")
            if entry.signature is not None:
                parts.append(_call(entry, entry.signature))
            parts += [_markdown(*section) for section in sections(entry.doc).items()]
    table = "\n".join(["| Module | Names |", "|---|---|", *contents])
    return "\n\n".join([INTRODUCTION.strip(), table, *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
