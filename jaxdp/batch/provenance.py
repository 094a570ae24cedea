"""Which sweep a store belongs to, and which program made its results."""

import datetime
import functools
import importlib.metadata
import json
from typing import Any

import jax
import numpy as np

from jaxdp.backend.fingerprint import digest_of
from jaxdp.backend.software import source_digest
from jaxdp.batch.job import Job, Recipe
from jaxdp.batch.layout import Layout, plain_labels

FORMAT = 2


@functools.cache
def software() -> dict[str, str]:
    """The versions that decide what a traced program means."""
    return {
        "jaxdp": importlib.metadata.version("jaxdp"),
        "jaxdp_source": source_digest(),
        "jax": jax.__version__,
        "jaxlib": importlib.metadata.version("jaxlib"),
    }


def program_identity(jobs: list[Job], provenance: dict[str, object]) -> str | None:
    """Equal only for sweeps that compute the same; None if they call Python or foreign code,
    which can change while the trace does not.

    The software is part of it, because another JAX may give the same trace another meaning.
    """
    if any(job.program.uses("pure_callback", "io_callback", "ffi_call") for job in jobs):
        return None
    programs = [(job.program.digest(), job.action_names) for job in jobs]
    identity = [provenance["software"], programs, provenance["parameters_digest"]]
    return digest_of(json.dumps(identity))


def provenance_of(
    layout: Layout, recipe: Recipe, block: tuple[int, ...], platform: str
) -> dict[str, Any]:
    """What a new store records of its sweep."""

    def named(function: object) -> str | None:
        function = getattr(function, "func", function)
        return getattr(function, "__qualname__", type(function).__name__) if function else None

    def contents(values: np.ndarray) -> np.ndarray | str:
        return values.astype(float) if values.dtype.kind in "iuf" else repr(values.tolist())

    coords = sorted(layout.skeleton().coords.items(), key=lambda item: str(item[0]))
    table = [part for name, x in coords for part in (f"{name}{x.dims}", contents(x.to_numpy()))]
    for key, value in sorted(layout.plan.fixed.items()):
        table.append(key)
        for leaf in jax.tree.leaves(value):
            numeric = np.asarray(leaf).dtype.kind in "iuf"
            values = np.asarray(leaf) if numeric else plain_labels(np.array([leaf], object))
            table.append(contents(values))
    return {
        "format": FORMAT,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "software": software() | {"backend": platform},
        "build": named(recipe.build),
        "solve": named(recipe.solve),
        "measure": named(recipe.measure),
        "fixed": {key: str(value)[:200] for key, value in layout.plan.fixed.items()},
        "results": {
            name: [str(v.dtype), *layout.plan.dims, *v.dims, *v.shape]
            for name, v in layout.variables.items()
        },
        "parameters_digest": digest_of(*table),
        "block": list(block),
    }
