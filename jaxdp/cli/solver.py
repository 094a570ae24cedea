"""The options that say how to solve."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from typer import Option

import jaxdp
from jaxdp.backend import is_traced
from jaxdp.backend.arrays import nan_where
from jaxdp.backend.shapes import Numbers
from jaxdp.cli.settings import read_amounts
from jaxdp.cli.wording import refuse
from jaxdp.model.names import find_name, unknown_name
from jaxdp.risk import L1, Entropic, Risk, WorstOf
from jaxdp.solver.solution import raise_on_failure

#: With no method, the library may also solve a model a component at a time.
METHODS: dict[str, jaxdp.Method | None] = {
    "default": None,
    "value-iteration": jaxdp.ValueIteration(),
    "in-place": jaxdp.ValueIteration(in_place=True),
    "policy-iteration": jaxdp.PolicyIteration(),
    "modified-policy-iteration": jaxdp.ModifiedPolicyIteration(),
}
_RISKS = {"entropic": Entropic, "l1": L1}


@dataclasses.dataclass(frozen=True)
class Solver:
    """Calling it solves a model as the options say."""

    method_name: Annotated[str, Option("--method", help=f"{', '.join(METHODS)}.")] = "default"
    tol: Annotated[float | None, Option(help="The error bound to reach; by default 1e-6.")] = None
    rtol: Annotated[
        float | None, Option(help="Bound each state's error by this share of its own value.")
    ] = None
    must_end: Annotated[
        bool, Option("--must-end", help="At discount 1, count only policies that surely end.")
    ] = False
    temperature: Annotated[float | None, Option(help="Regularise by entropy: logit choice.")] = None
    horizon: Annotated[int | None, Option(min=1, help="Solve for this many steps.")] = None
    average: Annotated[bool, Option("--average", help="Maximise the long-run reward a step.")] = (
        False
    )
    limit: Annotated[
        list[str] | None,
        Option(metavar="METRIC=MOST", help="Keep a metric within a limit; repeatable."),
    ] = None
    risk: Annotated[
        str | None, Option(metavar="KIND=NUMBER", help="entropic=AVERSION, or l1=RADIUS.")
    ] = None
    average_if_no_discount: bool = True
    #: Gives the models that nature chooses among, from a scenario's parameters.
    alternatives: Callable[[Mapping[str, object]], list[jaxdp.MDP]] | None = dataclasses.field(
        default=None, repr=False
    )
    #: Gives the indices of the state that the gain and the limits are from, if they need one.
    find_start: Callable[[jaxdp.MDP], Numbers] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.horizon is not None and (self.average or self.method != "default"):
            raise ValueError("--horizon goes with neither --average nor --method")
        if self.horizon is not None or self.average:
            options = {"--rtol": self.rtol, "--must-end": self.must_end}
            refuse(options, "goes with neither --average nor --horizon")
        if self.must_end:
            refuse({"--temperature": self.temperature}, "does not go with --must-end")
        if self.limit:
            refuse(self.unlike_limits(), "does not go with --limit")
        if self.risk and self.alternatives:
            raise ValueError("give --risk or --worst-of, not both")
        if self.average or self.must_end:
            refuse(self.risks(), "has no proved bound with --average or --must-end")

    def risks(self) -> dict[str, object]:
        return {"--risk": self.risk, "--worst-of": self.alternatives}

    def unlike_limits(self) -> dict[str, object]:
        """The options that go with no limit."""
        return self.risks() | {
            "--method": self.method != "default",
            "--rtol": self.rtol,
            "--must-end": self.must_end,
            "--temperature": self.temperature,
            "--horizon": self.horizon,
        }

    @staticmethod
    def metric_of(mdp: jaxdp.MDP, typed: str) -> str:
        if (name := find_name(typed, dict.fromkeys(mdp.lazy_metrics))) is None:
            raise unknown_name("metric", typed, mdp.lazy_metrics)
        return name

    def limits_in(self, mdp: jaxdp.MDP) -> dict[str, float]:
        given = read_amounts("--limit", self.limit or (), "moved=0.1")
        return {self.metric_of(mdp, name): most for name, most in given.items()}

    def _risk(self, params: Mapping[str, object]) -> Risk | None:
        if self.alternatives:
            return WorstOf(self.alternatives(params))
        if self.risk is None:
            return None
        ((kind, amount),) = read_amounts("--risk", [self.risk], "entropic=0.05").items()
        if kind.lower() not in _RISKS:
            raise unknown_name("risk", kind, _RISKS)
        return _RISKS[kind.lower()](amount)

    @property
    def method(self) -> str:
        """The key of `METHODS` that starts with what was typed."""
        typed = self.method_name.lower().replace("_", "-")
        names = [name for name in METHODS if name.startswith(typed)]
        if len(names) != 1:
            raise unknown_name("method", self.method_name, METHODS)
        return names[0]

    def is_average(self, mdp: jaxdp.MDP) -> bool:
        by_default = mdp.discount is None and self.average_if_no_discount
        return self.horizon is None and (self.average or by_default)

    def check_discount(self, mdp: jaxdp.MDP) -> None:
        if self.must_end and not is_traced(mdp.discount) and np.any(mdp.discount != 1):
            raise ValueError("--must-end needs --discount 1")
        if mdp.discount is None:
            refuse({"--rtol": self.rtol, **self.risks()}, "needs a discount; give --discount")
        if mdp.discount is None and not self.is_average(mdp):
            if mdp.facts.is_uniformised:
                raise ValueError("this model has no discount; give from_rates a discount_rate")
            advice = "which is 1 for a plain sum" if self.horizon else "or --average"
            raise ValueError(f"this model has no discount; give --discount, {advice}")

    def __call__(
        self,
        mdp: jaxdp.MDP,
        initial_values: Numbers | None = None,
        initial_policy: Numbers | None = None,
        strict: bool = True,
        params: Mapping[str, object] | None = None,
    ) -> jaxdp.Solution:
        """`params` are the keywords that built the model, where they are not the fixed ones."""
        self.check_discount(mdp)
        risk, average = self._risk(params or {}), self.is_average(mdp)
        start = self.find_start(mdp) if self.find_start and (average or self.limit) else None
        if self.limit:
            limits = self.limits_in(mdp)
            return jaxdp.solve_constrained(mdp, limits, start, average, tol=self.tol, strict=strict)
        if self.horizon is not None:
            return jaxdp.solve_finite(
                mdp,
                self.horizon,
                tol=self.tol,
                temperature=self.temperature,
                risk=risk,
                strict=strict,
            )
        solve = functools.partial(jaxdp.solve, rtol=self.rtol, must_end=self.must_end, risk=risk)
        if average:
            solve = functools.partial(jaxdp.solve_average, start=start)
        return solve(
            mdp,
            METHODS[self.method],
            tol=self.tol,
            temperature=self.temperature,
            initial_values=initial_values,
            initial_policy=initial_policy,
            strict=strict,
        )

    def even_if_hopeless(self, mdp: jaxdp.MDP) -> jaxdp.Solution:
        """Solve a model in which it is an answer, not a mistake, that no state can end."""
        if self.horizon is not None or self.is_average(mdp):
            return self(mdp)
        found = self(mdp, strict=False)
        hopeless = ((found.values.ravel() == -jnp.inf) | mdp.terminal).all()
        hopeless &= (found.status == jaxdp.Status.UNBOUNDED.value) & ~mdp.terminal.all()
        status = jnp.where(hopeless, 0, found.status)
        raise_on_failure(status, mdp, found)
        return found._with(values=nan_where(found.values, status != 0), status=status)
