"""From parameters, some of which are entries such as `requests[0]`, to a call of `build`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxdp.backend.signatures import signature_of
from jaxdp.model.names import split_key, unknown_name

#: A function from keywords to a model.
type Build = Callable[..., object]
#: The arguments of a call of `build`.
type Keywords = dict[str, object]


def declared_static(build: Build) -> tuple[str, ...] | None:
    """The sizes of a built-in problem, whose other numbers are all real; None for any other."""
    while isinstance(build, functools.partial):
        build = build.func
    return getattr(build, "static", None)


def derived_sizes(
    build: Build, keywords: Mapping[str, object], swept: Mapping[str, np.ndarray]
) -> Keywords:
    """The sizes that a built-in problem needs to hold every value of the `swept` parameters."""
    positional: tuple[object, ...] = ()
    while isinstance(build, functools.partial):
        positional, keywords = (*build.args, *positional), {**build.keywords, **keywords}
        build = build.func
    derive = getattr(build, "derive_sizes", None)
    # A decorator copies the attribute, but may trace the sizes or change the other parameters.
    if derive is None or hasattr(build, "__wrapped__"):
        return {}
    call = signature_of(build).bind(*positional, **{**keywords, **swept})
    call.apply_defaults()
    return derive(**call.arguments)


def check_keys(build: Build, keys: Iterable[str], static: Iterable[str] = ()) -> None:
    """Raise `ValueError` unless `build` takes these names and needs no other."""
    parameters = signature_of(build).parameters
    names = [split_key(key)[0] for key in keys]
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in [*names, *(split_key(key)[0] for key in static)]:
            if name not in parameters:
                if not parameters:
                    raise ValueError(
                        f"the model's function takes no parameter, so not {name!r}; it must take "
                        "even those that only solve or measure use"
                    )
                raise unknown_name("parameter", name, parameters)
    for name, parameter in parameters.items():
        starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and name not in names and not starred:
            raise ValueError(f"the parameter {name!r} has no default, and is not given")


def keywords_for(build: Build, given: Mapping[str, object]) -> Keywords:
    """The arguments of `build`. An entry replaces that of the parameter's given value, or default.

    With neither, the entries are all of it: `pmf[0]` and `pmf[1]` make a pair.
    """
    check_keys(build, given)
    parameters = signature_of(build).parameters
    keywords = {key: value for key, value in given.items() if "[" not in key}
    for key in sorted((key for key in given if "[" in key), key=split_key):
        name, path = split_key(key)
        default = parameters[name].default if name in parameters else None
        grows = name not in given and (default is None or default is inspect.Parameter.empty)
        whole = keywords.get(name, () if grows else default)
        keywords[name] = _with_entry(whole, path, given[key], key, grows)
    return keywords


def _with_entry(whole: Any, path: tuple[int, ...], value: object, key: str, grows: bool) -> Any:
    """`whole` with `value` at `path`. If it `grows`, a tuple may gain its next entry."""
    if not path:
        return value
    place, grows = path[0], grows and isinstance(whole, tuple)
    if grows and place > len(whole):
        raise ValueError(
            f"cannot set {key}: the parameter has no default, so give every entry from 0 on, "
            "or give it whole as well"
        )
    if grows and place == len(whole):
        whole = (*whole, ())
    listed = isinstance(whole, list | tuple) or np.ndim(whole) > 0
    if not listed or place >= len(whole):
        has = f"{len(whole)} entries, numbered from 0" if listed else "no entries"
        raise ValueError(f"cannot set {key}: the parameter has {has}; give it whole as well")
    entry = _with_entry(whole[place], path[1:], value, key, grows)
    if isinstance(whole, list | tuple):
        return (*whole[:place], entry, *whole[place + 1 :])
    return jnp.asarray(whole, jnp.result_type(whole, entry)).at[place].set(entry)
