"""True answers in rational arithmetic, on the float64 inputs with each row divided by its sum.

Total and average reward are limits of the discounted problem, so a discount of `1 - 2**-200`
gives them to some fifty digits, and shows an unbounded value as an astronomical one.
"""

import decimal
import math
from collections.abc import Sequence
from fractions import Fraction

from scripts.awkward.models import Model

NEARLY_ONE = 1 - Fraction(1, 2**200)
UNBOUNDED = 10**30

type Vector = list[Fraction]


def solve_linear(rows: list[Vector]) -> Vector:
    """Of the augmented matrix of `(I - discount * P) v = r`, by Bareiss's method on integers."""
    matrix = []
    for row in rows:
        scale = math.lcm(*(x.denominator for x in row))
        matrix.append([x.numerator * (scale // x.denominator) for x in row])
    previous = 1
    for k in range(len(matrix)):
        pivot = matrix[k]
        for i, other in enumerate(matrix):
            if i != k:
                matrix[i] = [
                    (pivot[k] * x - other[k] * y) // previous
                    for x, y in zip(other, pivot, strict=True)
                ]
        previous = pivot[k]
    return [Fraction(row[-1], previous) for row in matrix]


class Exact:
    def __init__(self, model: Model, discount: Fraction, bonus: Fraction = Fraction(0)) -> None:
        """`bonus` is added to every reward but 0."""
        self.discount, self.terminal = discount, model.terminal
        #: For each state, from action to its reward and its successors' chances.
        self.options: list[dict[int, tuple[Fraction, dict[int, Fraction]]]] = []
        for state, (rows, rewards) in enumerate(
            zip(model.transitions.tolist(), model.rewards.tolist(), strict=True)
        ):
            options = {}
            for action, (row, reward) in enumerate(zip(rows, rewards, strict=True)):
                chances = {t: Fraction(p) for t, p in enumerate(row) if p}
                total = sum(chances.values())
                if model.terminal[state]:
                    options[action] = Fraction(model.terminal_values[state]), dict[int, Fraction]()
                elif reward > -math.inf:
                    paid = Fraction(reward) + (bonus if reward else 0)
                    options[action] = paid, {t: p / total for t, p in chances.items()}
            self.options.append(options)

    def action_values(self, values: Vector) -> list[dict[int, Fraction]]:
        # Whole numbers over one denominator add far faster than fractions.
        scale = math.lcm(*(value.denominator for value in values))
        whole = [value.numerator * (scale // value.denominator) for value in values]
        return [
            {
                a: r + self.discount * sum(p * whole[t] for t, p in row.items()) / scale
                for a, (r, row) in options.items()
            }
            for options in self.options
        ]

    def values_of(
        self, weights: Sequence[dict[int, Fraction]], bonus: Vector | None = None
    ) -> Vector:
        count = len(self.options)
        rows = [
            [Fraction(s == t) for t in range(count)] + [bonus[s] if bonus else Fraction(0)]
            for s in range(count)
        ]
        for row, options, chosen in zip(rows, self.options, weights, strict=True):
            for action, weight in chosen.items():
                row[-1] += weight * options[action][0]
                for successor, chance in options[action][1].items():
                    row[successor] -= self.discount * weight * chance
        return solve_linear(rows)

    def optimum(self, policy: Sequence[int]) -> tuple[Vector, Vector]:
        """The optimal values, and those of `policy`, from which policy iteration starts."""
        policy = [
            a if a in options else min(options)
            for a, options in zip(policy, self.options, strict=True)
        ]
        first = values = self.values_of([{a: Fraction(1)} for a in policy])
        while True:
            table = zip(self.action_values(values), policy, strict=True)
            better = [a if q[a] == max(q.values()) else max(q, key=q.__getitem__) for q, a in table]
            if better == policy:
                self.optimal_policy = policy
                return values, first
            policy, values = better, self.values_of([{a: Fraction(1)} for a in better])

    def induction(self, policies: Sequence[Sequence[int]]) -> tuple[Vector, Vector]:
        """As `optimum`, over all the times of a finite horizon."""
        final = [
            options[0][0] if ends else Fraction(0)
            for options, ends in zip(self.options, self.terminal, strict=True)
        ]
        best, earned = list(final), list(final)
        for policy in reversed(policies):
            best = [max(q.values()) for q in self.action_values(best[: len(final)])] + best
            table = zip(self.action_values(earned[: len(final)]), policy, strict=True)
            earned = [q[a] for q, a in table] + earned
        return best, earned

    def soft_optimum(
        self, temperature: Fraction, logs: Sequence[Sequence[float]]
    ) -> tuple[Vector, Vector]:
        """As `optimum`, from log-probabilities, by Newton's method with 50-digit logarithms."""

        def evaluate(logits: list[dict[int, Fraction]]) -> Vector:
            weights, bonus = [], []
            for row, ends in zip(logits, self.terminal, strict=True):
                shifted = {a: x - max(row.values()) for a, x in row.items()}
                logit = {
                    a: decimal.Decimal(x.numerator) / x.denominator
                    for a, x in shifted.items()
                    if x > -120
                }
                total = sum((x.exp() for x in logit.values()), decimal.Decimal(0))
                chances = {a: Fraction(x.exp()) for a, x in logit.items()}
                weights.append({a: p / sum(chances.values()) for a, p in chances.items()})
                entropy = Fraction(total.ln()) - sum(
                    weights[-1][a] * Fraction(x) for a, x in logit.items()
                )
                bonus.append(Fraction(0) if ends else temperature * entropy)
            return self.values_of(weights, bonus)

        with decimal.localcontext(prec=50):
            first = values = evaluate(
                [{a: Fraction(x) for a, x in enumerate(row) if x > -math.inf} for row in logs]
            )
            while True:
                table = self.action_values(values)
                old, values = (
                    values,
                    evaluate([{a: x / temperature for a, x in q.items()} for q in table]),
                )
                if (
                    max(abs(x - y) for x, y in zip(old, values, strict=True))
                    <= (temperature + max(map(abs, values))) / 10**25
                ):
                    return values, first
