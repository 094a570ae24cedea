"""A peer written for the car rental alone: factored modified policy iteration, in Numba.

It stops by MacQueen's bounds at an error of 1e-6, with no allowance for rounding.
"""

from typing import Any

import numba
import numpy as np

from scripts.benchmarks.timing import TOLERANCE

SIZE, MOST_MOVED, PRICE = 21, 5, 10.0


@numba.njit(fastmath=True)
def _removal(mean: float) -> Any:
    """The chances of going from `k` cars to `max(k - X, 0)`, for a Poisson `X`."""
    chances, matrix = np.empty(SIZE), np.zeros((SIZE, SIZE))
    chances[0] = np.exp(-mean)
    for count in range(1, SIZE):
        chances[count] = chances[count - 1] * mean / count
    for before in range(SIZE):
        for after in range(1, before + 1):
            matrix[before, after] = chances[before - after]
        matrix[before, 0] = max(1 - matrix[before].sum(), 0)
    return matrix


@numba.njit(fastmath=True)
def _lot(requests: float, returns: float) -> tuple[Any, Any]:
    """A day's transition matrix, and its income."""
    rented, cars = _removal(requests), np.arange(float(SIZE))
    return rented @ _removal(returns)[::-1, ::-1].copy(), PRICE * (cars - rented @ cars)


@numba.njit(fastmath=True)
def _multiply(left: Any, right: Any, product: Any) -> None:
    """At a known size, this is faster than a call to BLAS."""
    for row in range(SIZE):
        for column in range(SIZE):
            total = 0.0
            for middle in range(SIZE):
                total += left[row, middle] * right[middle, column]
            product[row, column] = total


@numba.njit(fastmath=True)
def _solve(numbers: Any, discount: float, steps: int) -> Any:
    (first, earned_first), (second, earned_second) = (
        _lot(numbers[0], numbers[2]),
        _lot(numbers[1], numbers[3]),
    )
    first, second = discount * first, second.T.copy()
    income = (earned_first[:, None] + earned_second[None, :]).ravel()
    values, half, later = np.zeros((SIZE, SIZE)), np.empty((SIZE, SIZE)), np.empty((SIZE, SIZE))
    flat, ahead = values.ravel(), later.ravel()
    morning, rewards = np.empty(SIZE * SIZE, np.uint32), np.empty(SIZE * SIZE)
    while True:
        _multiply(values, second, half)
        _multiply(first, half, later)
        worth, low, high = income + ahead, 1e300, -1e300
        for one in range(SIZE):
            for two in range(SIZE):
                state, best, choice = SIZE * one + two, -1e300, 0
                least = -min(MOST_MOVED, two, SIZE - 1 - one)
                for moved in range(least, min(MOST_MOVED, one, SIZE - 1 - two) + 1):
                    found = worth[np.uint32(state - moved * (SIZE - 1))] - numbers[4] * abs(moved)
                    if found > best:
                        best, choice = found, moved
                morning[state] = state - choice * (SIZE - 1)
                rewards[state] = income[morning[state]] - numbers[4] * abs(choice)
                low, high = min(low, best - flat[state]), max(high, best - flat[state])
                flat[state] = best
        if discount * (high - low) <= 2 * TOLERANCE * (1 - discount):
            return flat + discount * (low + high) / (2 * (1 - discount))
        for _ in range(steps):
            _multiply(values, second, half)
            _multiply(first, half, later)
            for state in range(SIZE * SIZE):
                flat[state] = rewards[state] + ahead[morning[state]]


@numba.njit(parallel=True)
def solve_all(numbers: Any, discount: float, steps: int) -> Any:
    """The values `[n, 441]` for rows of two request means, two return means and a move cost, with
    so many evaluation `steps` after each backup."""
    values = np.empty((len(numbers), SIZE * SIZE))
    for row in numba.prange(len(numbers)):
        values[row] = _solve(numbers[row], discount, steps)
    return values
