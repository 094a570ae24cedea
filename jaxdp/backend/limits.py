"""Refuse a job that cannot fit before anything is allocated for it."""

import jax

from jaxdp.backend.machine import host_memory
from jaxdp.backend.storage import ALWAYS_FITS, BYTES_PER_STATE
from jaxdp.backend.tuning import default_platform

MAX_INDEX = 2**31 - 1


def device_memory(on_host: bool = False) -> int:
    """Bytes that arrays may use on the default device, or `on_host`."""
    stats = None if on_host else jax.local_devices(backend=default_platform())[0].memory_stats()
    return stats["bytes_limit"] if stats else host_memory()


def check_memory(size: float, what: str, remedy: str, *, on_host: bool = False) -> None:
    """Raise `ValueError` if `size` bytes are more than there are."""
    if size > ALWAYS_FITS and size > (limit := device_memory(on_host)):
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


def check_table(
    states: int, actions: int, bytes_a_pair: float, remedy: str, *, on_host: bool = False
) -> None:
    """Check a stored model, with the few dozen vectors that solving it takes."""
    check_count(states * actions, "pairs of a state and an action", remedy)
    what = f"a model of {states:,} states and {actions:,} actions"
    check_memory(states * (actions * bytes_a_pair + BYTES_PER_STATE), what, remedy, on_host=on_host)
