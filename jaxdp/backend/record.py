"""Frozen dataclasses that are pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field of a `Form` or a `Method` as structure, and not as an array.

    Its value must be hashable. It is never traced, so it can give shapes and steer Python's
    `if`, and each new value compiles its own programs.

    Args:
        **options: As for `dataclasses.field`, such as `default`.

    Returns:
        The field, to assign in the class's body: `capacity: int = jaxdp.static()`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Record:
    """A subclass's annotated fields are its leaves, apart from those declared `static`.

    Unlike `jax.tree_util.register_dataclass`, unflattening never calls `__init__`, so a
    constructor can check and convert its arguments once.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]
        keys = [jax.tree_util.GetAttrKey(name) for name in leaves]
        names = leaves + fixed

        def flatten(record: Record) -> tuple[list[object], tuple[object, ...]]:
            held = vars(record)
            return [held[name] for name in leaves], tuple([held[name] for name in fixed])

        def flatten_with_keys(
            record: Record,
        ) -> tuple[list[tuple[object, object]], tuple[object, ...]]:
            children, structure = flatten(record)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: tuple[object, ...], children: Iterable[object]) -> Record:
            record = object.__new__(cls)
            vars(record).update(zip(names, (*children, *structure), strict=True))
            return record

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _with(self, **changes: object) -> Self:
        """A copy with some fields changed, unchecked."""
        record = object.__new__(type(self))
        vars(record).update(vars(self), **changes)
        return record
