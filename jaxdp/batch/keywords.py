"""From parameters, some of which are entries such as `requests[0]`, to a call of `build`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxdp.model.names import split_key, unknown_name


def declared_static(build: Callable[..., Any]) -> tuple[str, ...] | None:
    """The sizes of a built-in problem, whose other numbers are all real; None for any other."""
    while isinstance(build, functools.partial):
        build = build.func
    return getattr(build, "static", None)


def derived_sizes(
    build: Callable[..., Any], keywords: Mapping[str, Any], swept: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """The sizes that a built-in problem needs to hold every value of the `swept` parameters."""
    positional: tuple[Any, ...] = ()
    while isinstance(build, functools.partial):
        positional, keywords = (*build.args, *positional), {**build.keywords, **keywords}
        build = build.func
    derive = getattr(build, "derive_sizes", None)
    # A decorator copies the attribute, but may trace the sizes or change the other parameters.
    if derive is None or hasattr(build, "__wrapped__"):
        return {}
    call = inspect.signature(build).bind(*positional, **{**keywords, **swept})
    call.apply_defaults()
    return derive(**call.arguments)


def check_keys(build: Callable[..., Any], keys: Iterable[str], static: Iterable[str] = ()) -> None:
    """Raise `ValueError` unless `build` takes these names and needs no other."""
    parameters = inspect.signature(build).parameters
    names = [split_key(key)[0] for key in keys]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in [*names, *(split_key(key)[0] for key in static)]:
            if name not in parameters:
                raise unknown_name("parameter", name, parameters)
    for name, parameter in parameters.items():
        starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and name not in names and not starred:
            raise ValueError(f"the parameter {name!r} has no default, and is not given")


def keywords_for(build: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Each entry goes into its place in the parameter's given value, or in its default.

    With neither, the entries are all of it: `pmf[0]` and `pmf[1]` make a pair.
    """
    check_keys(build, given)
    parameters = inspect.signature(build).parameters
    keywords = {key: value for key, value in given.items() if "[" not in key}
    for key in sorted((key for key in given if "[" in key), key=split_key):
        name, path = split_key(key)
        default = parameters[name].default if name in parameters else None
        if name not in given and (default is None or default is inspect.Parameter.empty):
            keywords[name] = _with_next_entry(keywords.get(name, ()), path, given[key], key)
        else:
            keywords[name] = _with_entry(keywords.get(name, default), path, given[key], key)
    return keywords


def _with_next_entry(entries: Any, path: tuple[int, ...], value: Any, key: str) -> Any:
    """A parameter that has no value yet is made of its entries, which come in order."""
    if not isinstance(entries, tuple) or path[0] < len(entries) - 1:
        return _with_entry(entries, path, value, key)
    if path[0] > len(entries):
        raise ValueError(
            f"cannot set {key}: the parameter has no default, so give every entry from 0 on, "
            "or give it whole as well"
        )
    inner = entries[path[0]] if path[0] < len(entries) else ()
    return (
        *entries[: path[0]],
        _with_next_entry(inner, path[1:], value, key) if path[1:] else value,
    )


def _with_entry(whole: Any, path: tuple[int, ...], value: Any, key: str) -> Any:
    if not path:
        return value
    listed = isinstance(whole, list | tuple) or np.ndim(whole) > 0
    if not listed or path[0] >= len(whole):
        has = f"{len(whole)} entries, numbered from 0" if listed else "no entries"
        raise ValueError(f"cannot set {key}: the parameter has {has}; give it whole as well")
    entry = _with_entry(whole[path[0]], path[1:], value, key)
    if isinstance(whole, list | tuple):
        return (*whole[: path[0]], entry, *whole[path[0] + 1 :])
    return jnp.asarray(whole, jnp.result_type(whole, entry)).at[path[0]].set(entry)
