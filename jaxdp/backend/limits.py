"""Refuse a job that cannot fit before anything is allocated for it."""

import jax

from jaxdp.backend.arrays import on_cpu
from jaxdp.backend.machine import host_memory

MAX_INDEX = 2**31 - 1

#: Anything smaller fits wherever JAX itself does, so the machine is not asked.
_ALWAYS_FITS = 2**27


def device_memory() -> int:
    """Bytes that arrays on the default backend may use."""
    stats = None if on_cpu() else jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] if stats else host_memory()


def check_memory(size: float, what: str, remedy: str, *, on_host: bool = False) -> None:
    """Raise `ValueError` if `size` bytes are more than there are."""
    if size > _ALWAYS_FITS and size > (limit := host_memory() if on_host else device_memory()):
        raise ValueError(
            f"{what} is too large: it needs {size / 1e9:,.1f} GB of memory, "
            f"and {limit / 1e9:,.1f} GB is available; {remedy}"
        )


def check_count(count: int, what: str, remedy: str) -> None:
    """Raise `ValueError` if `count` things cannot be told apart by 32-bit indices."""
    if count > MAX_INDEX:
        raise ValueError(
            f"{count:,} {what} are too many for 32-bit indices (at most {MAX_INDEX:,}); {remedy}"
        )


def check_table(states: int, actions: int, bytes_a_pair: float, remedy: str) -> None:
    """Check a stored model, with the few dozen vectors that solving it takes."""
    check_count(states * actions, "pairs of a state and an action", remedy)
    what = f"a model of {states:,} states and {actions:,} actions"
    check_memory(states * (actions * bytes_a_pair + 200), what, remedy)
