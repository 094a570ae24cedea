"""Libraries that only tracing needs. A run that finds its programs on disk never loads them."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import chex as chex


def __getattr__(name: str) -> ModuleType:
    if name != "chex":
        raise AttributeError(name)
    return importlib.import_module(name)
