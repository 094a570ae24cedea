"""jaxdp against itself: every form and criterion through every interface, and its methods."""

import functools
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from scripts.benchmarks.models import FORMS, example, random_dense, random_sparse
from scripts.benchmarks.timing import Row, case, command, peak, timed

BATCH = 32
#: Each row's form, solver and options.
SETTINGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    **{form: (form, "solve", {}) for form in FORMS},
    "discount 1": ("grid", "solve", {}),
    "average": ("factored", "solve_average", {}),
    "horizon 30": ("factored", "solve_finite", {"horizon": 30}),
    "temperature 1": ("factored", "solve", {"temperature": 1.0}),
}


def through_each(large: bool, name: str, form: str, solver: str, options: Any) -> Iterator[Row]:
    """The members of a batch differ in their discount, if that counts."""
    import jax

    import jaxdp

    mdp, solve = example(form, large), functools.partial(getattr(jaxdp, solver), **options)

    def vary(x: Any) -> Any:
        if form == "grid" or solver == "solve_average":
            return mdp.replace(rewards=x * mdp.rewards)
        return mdp.replace(discount=x)._with(continuing=True)

    def run(x: Any) -> Any:
        return solve(vary(x))

    xs, compiled, mapped = np.linspace(0.96, 0.98, BATCH), jax.jit(run), jax.jit(jax.vmap(run))
    words = ["-m", "jaxdp", "solve", "scripts/benchmarks/models.py:example"]
    words += [f"--set=form={form}", f"--set=large={large}"]
    words += [f"--{key}={x}" for key, x in options.items()] + ["--average"] * ("average" in solver)
    work = ", ".join(filter(None, [form, f"{mdp.num_states:,} states", name]))
    with tempfile.TemporaryDirectory() as folder:
        ways = {
            "eager": (lambda: solve(mdp), 1),
            "jit": (lambda: compiled(0.97), 1),
            "vmap": (lambda: mapped(xs), BATCH),
            "sweep": (lambda: jaxdp.sweep(vary, grid={"x": xs}, solve=solve), BATCH),
            "command": (lambda: command(folder, *words), 1),
        }
        for way, (call, count) in ways.items():
            seconds, cold, _ = timed(call, 0.1)
            yield Row(work, seconds / count, cold, memory=peak(), interface=way)


for label, settings in SETTINGS.items():
    for size in ("small", "large"):
        title = "" if label in FORMS else label
        case(f"interfaces-{label.split()[0]}-{size}", size == "large", title, *settings)(
            through_each
        )


@case("methods")
def methods() -> Iterator[Row]:
    import jaxdp

    rng = np.random.default_rng(5)
    maze = -rng.uniform(0.5, 2, (140, 90)).astype(object)
    maze[rng.random(maze.shape) < 0.15] = None
    maze[70, 30], wide = 10, random_sparse(20_000, 25, 9)
    models = {form: example(form, large=True) for form in FORMS} | {
        "wide sparse": jaxdp.MDP(jaxdp.Sparse(*wide[:2]), wide[2], 0.95),
        "dense with two actions": jaxdp.MDP(*random_dense(2500, 2), 0.9),
        "maze": jaxdp.problems.gridworld(maze, [(70, 30)], 0.3, 0.995),
        "savings": jaxdp.problems.savings(70, 30),
        "lost sales": jaxdp.problems.lost_sales(3, discount=0.999),
        "gambler": jaxdp.problems.gambler(0.47, 500),
    }
    others = [jaxdp.ValueIteration(), jaxdp.PolicyIteration(), jaxdp.ModifiedPolicyIteration()]
    for name, mdp in models.items():
        default, *times = (
            timed(functools.partial(jaxdp.solve, mdp, m), 0.2)[0] for m in [None, *others]
        )
        best = type(others[int(np.argmin(times))]).__name__
        yield Row(
            f"Default method, {name}, {mdp.num_states:,} states",
            default,
            peer=best,
            against=min(times),
            at_most=2,
        )
