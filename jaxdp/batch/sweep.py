"""`sweep`. Its machinery is imported on the first call, because xarray and pandas load slowly."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import jax

from jaxdp.model.mdp import MDP
from jaxdp.model.names import unknown_name
from jaxdp.solver.solution import Solution
from jaxdp.solver.solve import solve as solve_mdp

if TYPE_CHECKING:
    import xarray as xr


def sweep(
    build: Callable[..., MDP],
    *,
    grid: Mapping[str, Any] | None = None,
    variants: Any = None,
    fixed: Mapping[str, Any] | None = None,
    static: Iterable[str] = (),
    solve: Callable[[MDP], Solution] = solve_mdp,
    measure: Callable[[MDP, Solution, dict[str, Any]], dict[str, Any]] | None = None,
    keep: Iterable[str] = ("value", "action"),
    store: Any = None,
    shard: tuple[int, int] | None = None,
    strict: bool = True,
    precision: str = "float64",
    progress: bool | None = None,
) -> "xr.Dataset":
    """Build and solve a model for each of many parameter values, on every core and device.

    Args:
        build: A function from keywords to an `MDP`.
        grid: Values for each parameter; every combination is solved. A key may name one entry
            of a parameter, as `"requests[0]"` does.
        variants: Equally long columns, or a DataFrame; each row is solved.
        fixed: Keywords that every variant shares.
        static: Parameters that must not be traced. Like strings and booleans, they cost one
            compilation for each value.
        solve: A function from an `MDP` to a `Solution`.
        measure: `measure(mdp, solution, keywords)` returns a dict of further results.
        keep: Any of "value", "action" and "policy".
        store: A Zarr path. Results stream to it, and a rerun does only what is missing.
        shard: `(i, n)` does share `i` of `n`, counted from 0; by default this JAX process's.
        strict: Whether failed variants raise `SolveError`, once the others are finished.
        precision: "float64" or "float32", for this call only.
        progress: Whether to show a bar; by default, only in a terminal or a notebook.

    Returns:
        A Dataset over `variant` and each grid parameter, then the state axes.
    """
    from jaxdp.batch.job import KEEPABLE, Recipe
    from jaxdp.batch.plan import Plan
    from jaxdp.batch.run import Sweep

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
