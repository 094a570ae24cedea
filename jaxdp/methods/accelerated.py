"""The operators that `solve` uses. They reach the textbook's answer in fewer or cheaper steps."""

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.arrays import norm, reduce_together
from jaxdp.backend.batching import when
from jaxdp.backend.shapes import Integer, LinearMap, Number, Policy, Scalar, Values
from jaxdp.bellman import Backup, Chain
from jaxdp.bellman.elimination import Leaders
from jaxdp.graph.chains import Inverse
from jaxdp.methods.iterate import Evaluation, Iterate
from jaxdp.methods.operators import Operators
from jaxdp.methods.stopping import StoppingRule


class Centred(Operators):
    """If no episode ends, these leave out the values' constant component.

    That component is what makes high discounts slow, and large numbers round more. It changes no
    choice, and the error bound recovers it.
    """

    def __init__(self, rule: StoppingRule) -> None:
        super().__init__(rule.bellman)
        self._rule, self.damping, self.contracts = rule, rule.damping, rule.contracts

    def shifted(self, values: Values) -> tuple[Values, Scalar]:
        low, high = reduce_together(least=[values], most=[values])
        offset = jnp.where(self.equation.never_terminates, low / 2 + high / 2, 0)
        return values - offset, jnp.maximum(offset - low, high - offset)

    def chain(self, last: Iterate) -> Chain:
        return self._rule.regularised(super().chain(last), last.progress)

    def correction_equation(
        self, last: Iterate, chain: Chain | None = None
    ) -> tuple[LinearMap, Values]:
        chain, centring = chain or self.chain(last), self.equation.never_terminates
        operator, residual = super().correction_equation(last, chain)
        if centring is False:
            return operator, residual

        def deflated(x: Values) -> Values:
            return chain.discounted(chain.expect(x) - jnp.where(centring, x.mean(), 0))

        return deflated, residual - jnp.where(centring, last.residual.middle, 0)

    def inverse(self, chain: Chain) -> Inverse | None:
        return chain.inverse(self.equation.never_terminates)

    def corrected(self, last: Iterate, correction: Values, work: Integer) -> Evaluation:
        if not self.equation.is_risk_neutral:
            trusted = last.progress.steps_since_halving < budgets.NEWTON_PATIENCE
            trusted &= jnp.isfinite(correction).all()
            correction = jnp.where(trusted, correction, last.values - last.previous)
        return super().corrected(last, correction, work)

    def backup_in_place(self, last: Iterate) -> Iterate:
        # Unlike an ordinary backup, a pass depends on the constant component. It starts from the
        # values' proved lower bound, from which it can only rise.
        centring = jnp.asarray(self.equation.never_terminates)
        shortfall = jnp.where(centring, last.residual.low, 0)
        # Gauss-Seidel converges slowly in that component, which ordinary backups do not need, so
        # those take over until the residual halves again.
        useful = ~centring | (last.progress.steps_since_halving < budgets.IN_PLACE_PATIENCE)
        values = when(
            useful, lambda v: self.equation.pass_in_place(v, shortfall), last.backup.values
        )
        return self.backup(last.towards(values), last.spending(1))


class Eliminating(Centred):
    """These also skip the actions that cannot win. Their iterates carry the `Leaders`."""

    def __init__(self, rule: StoppingRule) -> None:
        super().__init__(rule)
        self.equation = self.equation._with(finds_runner_up=True)

    def start(self, values: Values | None, policy: Policy | None, margin: Number) -> Iterate:
        first = super().start(values, policy, margin)
        leaders = Leaders.of(self.equation, first.previous, norm(first.previous), first.backup)
        return first._with(backup=first.backup._replace(runner_up=None), carried=leaders)

    def maximise(self, values: Values, size: Scalar, last: Iterate) -> tuple[Backup, Leaders]:
        leaders = last.carried.moved_to(self.equation, values)
        backup, leaders = leaders.backup(self.equation, size, self.equation.tie_margin(size))
        return backup, leaders.caught_up(self.equation)

    def chain(self, last: Iterate) -> Chain:
        chain = self.equation._with(pairs=last.carried.chain).linear_chain(
            last.previous, last.backup
        )
        return self._rule.regularised(chain, last.progress)
