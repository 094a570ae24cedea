"""`sweep`. Its machinery is imported on the first call, because xarray and pandas load slowly."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
lazy import pandas as pd
lazy import xarray as xr

from jaxdp.backend.shapes import Numbers
from jaxdp.model import MDP
from jaxdp.model.names import unknown_name
from jaxdp.solver.solution import Solution
from jaxdp.solver.solve import solve as solve_mdp
lazy from jaxdp.batch.job import KEEPABLE, Recipe
lazy from jaxdp.batch.plan import Plan
lazy from jaxdp.batch.run import Sweep


def sweep(
    build: Callable[..., MDP],
    *,
    grid: Mapping[str, object] | None = None,
    variants: pd.DataFrame | Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
    fixed: Mapping[str, object] | None = None,
    static: Iterable[str] = (),
    solve: Callable[..., Solution] = solve_mdp,
    measure: Callable[[MDP, Solution, dict[str, Any]], Mapping[str, Numbers]] | None = None,
    keep: Iterable[str] = ("value", "action"),
    store: str | os.PathLike[str] | None = None,
    shard: tuple[int, int] | None = None,
    strict: bool = True,
    precision: str = "float64",
    progress: bool | None = None,
) -> xr.Dataset:
    """Build and solve a model for each of many parameter values, on every core and device.

    Swept numbers are traced, so `build`, `solve` and `measure` must be written with `jax.numpy`,
    and new values compile nothing. The sweep runs on the local devices of the kind that is JAX's
    default, which `jax.default_device` may have changed.

    Args:
        build: A function from keywords to an `MDP`.
        grid: A sequence of values for each parameter; every combination is solved. A key may name
            one entry of a parameter, as `"requests[0]"` does.
        variants: A table whose rows are each solved: a DataFrame, a dict of equally long columns,
            or a list of dicts. With a `grid`, each row is solved at each combination.
        fixed: Keywords that every variant shares.
        static: Swept parameters that must not be traced, such as sizes. Like strings and
            booleans, they cost one compilation for each value.
        solve: A function from an `MDP` to a `Solution`, such as `jaxdp.solve_average`. If it has
            a parameter `params`, that gets the variant's keywords, as `measure` does.
        measure: `measure(mdp, solution, keywords)` returns a dict of further arrays. `keywords`
            includes the defaults of `build`. A NaN in an array fails the variant.
        keep: Which of `"value"`, `"action"` and `"policy"` to return.
        store: The path of a Zarr store. Results stream to it, and a rerun does only what is
            missing or damaged.
        shard: `(i, n)` does share `i` of `n`, counted from 0; by default this JAX process's.
            Variants that nobody has solved have the status -1.
        strict: Whether failed variants raise `SolveError`, once the others are finished.
        precision: `"float64"` or `"float32"`, for this call only.
        progress: Whether to show a bar; by default, only in a terminal or a notebook.

    Returns:
        An `xarray.Dataset` with the dimension `variant`, if there are `variants`, and one for each
        key of `grid`. It holds `error_bound`, `converged`, `status`, `steps`, the measures, and
        `gain` if the solver gives one. `solve_constrained` adds `objective`, and `NAME_usage` and
        `NAME_price` for each limit. The results in `keep` have the state axes as well. With a
        `store`, it is read lazily.

    Raises:
        ValueError: If a name is unknown or given twice, a parameter has no sequence of values,
            `build` needs the value of a traced parameter, the results do not fit in memory, or
            `store` holds something other than this sweep.
        SolveError: If `strict` and a variant failed. Its `result` is the whole Dataset.
        OSError: If the store cannot be written. Its finished chunks are kept.

    Example:
        >>> def annuity(payment, discount):
        ...     return jaxdp.MDP(np.ones((1, 1, 1)), jnp.full((1, 1), payment), discount)
        >>> results = jaxdp.sweep(annuity, grid={"payment": [1.0, 2.0], "discount": [0.5, 0.9]})
        >>> results.value.dims
        ('payment', 'discount', 'state')
        >>> results.value.sel(state=0).round(3).values.tolist()
        [[2.0, 10.0], [4.0, 20.0]]
    """
    keep = (keep,) if isinstance(keep, str) else tuple(keep)
    if unknown := [name for name in keep if name not in KEEPABLE]:
        raise unknown_name("name in keep", unknown[0], KEEPABLE)
    if precision not in ("float64", "float32"):
        raise ValueError(f"precision must be 'float64' or 'float32', not {precision!r}")

    plan = Plan(build, grid, variants, fixed, static)
    with jax.enable_x64(precision == "float64"):
        run = Sweep(Recipe(build, solve, measure, keep), plan)
        result, statuses = run.results(store, shard, progress)
        if strict:
            run.raise_on_failures(result, statuses)
    return result
