"""Distributions of counts, listed up to a size. Their tails and means cover what lies beyond."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammainc
from jaxtyping import Array, Float

from jaxdp.backend.arrays import unit_roundoff, zero_invalid
from jaxdp.backend.shapes import Scalar, Vector

#: `rounded_gamma` lists at least so many counts, and sums so many terms of a Fourier series.
_LISTED_COUNTS, _FOURIER_TERMS = 100, 64
_FEW_TERMS = 64


class Counts(NamedTuple):
    """A random count `X`, for `k` in `0..n-1`."""

    #: `P(X = k)`.
    exactly: Vector
    #: `P(X >= k)`.
    at_least: Vector
    mean: Scalar

    @jax.jit
    def met(self) -> Vector:
        """`E min(X, k)`, the demand that a stock of `k` meets."""
        return _sums_from_one(self.at_least)

    @jax.jit
    def removed(self) -> Float[Array, "n n"]:
        """The transition matrix from `k` to `max(k - X, 0)`."""
        before, after = jnp.indices((self.exactly.size,) * 2, dtype=jnp.int32, sparse=True)
        inside = jnp.where(after <= before, self.exactly[jnp.maximum(before - after, 0)], 0)
        return jnp.where(after == 0, self.at_least[:, None], inside)

    def added(self) -> Float[Array, "n n"]:
        """The transition matrix from `k` to `min(k + X, n - 1)`."""
        return self.removed()[::-1, ::-1]


def _sums_from_one(terms: Vector) -> Vector:
    """`terms[1] + ... + terms[k]`. For a few terms, XLA makes four kernels of a `cumsum`."""
    if terms.size > _FEW_TERMS:
        return jnp.cumsum(terms.at[0].set(0))
    k = np.arange(terms.size)
    counted = (k[:, None] >= 1) & (k[:, None] <= k)
    return jax.lax.optimization_barrier(jnp.where(counted, terms[:, None], 0).sum(0))


def _with_tails(exactly: Vector, positive: Scalar, mean: Scalar) -> Counts:
    """Tails are taken from `P(X > 0)`, which keeps their digits when the mean is tiny."""
    tails = positive - _sums_from_one(exactly[:-1])
    return Counts(exactly, jnp.pad(zero_invalid(tails, tails > 0), (1, 0), constant_values=1), mean)


@jax.jit(static_argnums=1)
def poisson(mean: Scalar, size: int) -> Counts:
    """Accurate for any mean from 0 up, in float32 too.

    The usual `k log(mean) - mean - log(k!)` cancels away its digits at large means, so this
    works from the ratio of `k` to the mean. A series takes over where that ratio would overflow.
    """
    k = jnp.arange(size, dtype=mean.dtype)
    tiny = mean < unit_roundoff(mean.dtype)
    rate = jnp.where(tiny, 1, mean)
    counted = jnp.maximum(k, 1)
    near = counted > rate / 2
    log_ratio = jnp.where(
        near, jnp.log1p(jnp.where(near, counted - rate, 0) / rate), jnp.log(counted / rate)
    )
    general = jnp.exp(_log_peaks(size).astype(mean.dtype) + (k - rate) - k * log_ratio)
    small = jnp.where(tiny, mean, 0)
    series = ((k == 0) + small * (k == 1) + small**2 / 2 * (k == 2)) * (1 - small + small**2 / 2)
    return _with_tails(jnp.where(tiny, series, general), -jnp.expm1(-mean), mean)


def _log_peaks(size: int) -> np.ndarray:
    """`log P(X = k)` at a mean of `k`; by Stirling's series once that is exact to float64."""
    direct = [k * math.log(k) - k - math.lgamma(k + 1) if k else 0.0 for k in range(min(size, 16))]
    k = np.arange(16.0, size)
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], k**-2) / k
    return np.concatenate([direct, -np.log(2 * np.pi * k) / 2 - series])


def geometric(mean: Scalar, size: int) -> Counts:
    """The geometric distribution on 0, 1, 2, ..."""
    ratio = mean / (1 + mean)
    at_least = jnp.cumprod(jnp.where(jnp.arange(size) == 0, 1, ratio))
    return Counts(at_least / (1 + mean), at_least, mean)


def histogram(counts: Float[Array, " listed"], size: int) -> Counts:
    """From counts or probabilities of 0, 1, 2, ..., of any length."""
    total = counts.sum()
    chances = jnp.pad(counts / jnp.where(total > 0, total, 1), (0, max(size - counts.size, 0)))
    mean = (chances * jnp.arange(chances.size, dtype=chances.dtype)).sum()
    return Counts(chances[:size], jnp.cumsum(chances[::-1])[::-1][:size], mean)


def rounded_gamma(mean: Scalar, variation: Scalar, size: int, most: int | None) -> Counts:
    """A gamma variable with this coefficient of variation, rounded, and cut at `most` if given."""
    shape, scale = variation**-2, mean * variation**2
    listed = max(size, _LISTED_COUNTS) if most is None else most
    below = gammainc(shape, (jnp.arange(listed) + 0.5) * shape / mean)
    counts = histogram(jnp.diff(below, prepend=0, append=1), size)
    if most is not None:
        return counts
    # Only the mean depends on the tail. Short of these limits, that has a chance under 1e-16.
    has_tail = (scale >= 1) | (mean >= 30)
    return counts._replace(
        mean=jnp.where(has_tail, mean + _rounding_bias(shape, scale), counts.mean)
    )


def _rounding_bias(shape: Scalar, scale: Scalar) -> Scalar:
    """`E[round(X) - X]` for a gamma variable that is not close to a constant.

    `round(x) - x` is the sum of `(-1)^n sin(2 pi n x) / (pi n)`, and each sine's expectation is
    known. Euler's weights for an alternating series halve the error with every term.
    """
    n = np.arange(1, _FOURIER_TERMS + 1)
    binomial = np.array([math.comb(_FOURIER_TERMS, k) / 2**_FOURIER_TERMS for k in n.tolist()])
    weights = np.cumsum(binomial[::-1])[::-1] * (-1.0) ** n / (np.pi * n)
    frequency = (2 * np.pi * n).astype(scale.dtype) * scale
    sines = jnp.hypot(1, frequency) ** -shape * jnp.sin(shape * jnp.arctan(frequency))
    return (weights.astype(scale.dtype) * sines).sum()
