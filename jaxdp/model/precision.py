"""The floating-point type of a model, and what that type cannot hold."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxdp.backend.arrays import cast_floats, working_dtype
from jaxdp.backend.shapes import AnyArray
from jaxdp.backend.tuning import default_platform

#: Others lack float64, or emulate it with fewer digits than the bounds count on.
_TRUE_FLOAT64 = ("cpu", "gpu", "cuda", "rocm")

BUILT_IN_FLOAT32 = (
    "this model was built in float32, before jax_enable_x64 was switched on, and its numbers "
    "stay rounded; build it again"
)


def check_backend() -> None:
    """Raise `ValueError` if float64 is asked of a backend that does not truly have it."""
    if working_dtype() == np.float64 and (name := default_platform()) not in _TRUE_FLOAT64:
        raise ValueError(
            f"the backend {name!r} has no true float64, so no bound would hold; compute in "
            "float32 (in a sweep, precision='float32'), or set JAX_PLATFORMS=cpu"
        )


def check_usable(dtype: np.dtype) -> None:
    """Before a solve: refuse a float64 model if JAX is in float32, and warn of the reverse."""
    if dtype == working_dtype():
        return
    if dtype == np.float64:
        raise ValueError(
            "this model was built in float64, but jax_enable_x64 is now off; switch it on, "
            "or build the model again"
        )
    warnings.warn(f"{BUILT_IN_FLOAT32} for answers in float64", stacklevel=4)


def narrowed[T](tree: T) -> T:
    """A float64 model's parts, in float32."""
    host = jax.device_get(tree)
    return cast_floats(jax.tree.map(lambda x: before_narrowing(x, np.float32), host), np.float32)


def without_underflow(amounts: AnyArray, dtype: DTypeLike) -> Float[Array, "..."]:
    """The amounts in this type. Any that would count as 0, and are not, become the least normal
    number of their sign. The error bounds allow for that, but take a true 0 as exact."""
    least = jnp.finfo(dtype).tiny
    amounts = jnp.asarray(before_narrowing(amounts, dtype), dtype)
    # XLA flushes subnormal numbers to 0 even in comparisons, so their bits are read.
    bits = lax.bitcast_convert_type(lax.stop_gradient(amounts), f"int{8 * amounts.itemsize}")
    magnitude = bits & jnp.iinfo(bits.dtype).max
    subnormal = (magnitude > 0) & (magnitude < least.view(bits.dtype))
    return amounts + jnp.where(subnormal, jnp.where(bits < 0, -least, least), 0)


def before_narrowing(amounts: AnyArray, dtype: DTypeLike) -> AnyArray:
    """`without_underflow` for NumPy's float64, which JAX would round before that could see it."""
    if not isinstance(amounts, np.ndarray) or amounts.dtype != np.float64 or dtype == np.float64:
        return amounts
    least = jnp.finfo(dtype).tiny
    faint = (np.abs(amounts) < least) & (amounts != 0)
    return np.where(faint, np.copysign(least, amounts), amounts) if faint.any() else amounts
