"""Long rows in float32, added up so that their rounding barely grows with their length."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxdp.backend.arrays import take
from jaxdp.backend.shapes import ByEntry, ByState, Number, Policy, Values
from jaxdp.backend.storage import CAREFUL_ROW
from jaxdp.forms.base import Form
from jaxdp.forms.wrappers import Rescaled


class Careful(Form):
    """Another form's rows, each divided by its own sum. It is several times slower."""

    form: Form

    @staticmethod
    def of(form: Form, dtype: np.dtype) -> Careful | None:
        """None unless the rows are stored, long and in float32."""
        inner = form.form if isinstance(form, Rescaled) else form
        wanted = dtype == jnp.float32 and inner.row_width >= CAREFUL_ROW
        return Careful(form) if wanted and inner._entries() is not None else None

    @property
    def shape(self) -> tuple[int, int]:
        return self.form.shape

    @property
    def terms(self) -> Number:
        return (self.form.row_width - 1).bit_length() + 1

    def average(self, amounts: ByEntry) -> ByState:
        entries = self.form._entries()
        assert entries is not None
        total = _sum_in_pairs(entries.probabilities)
        return _sum_in_pairs(entries.probabilities * amounts) / jnp.where(total > 0, total, 1)

    def expect(self, values: Values) -> ByState:
        entries = self.form._entries()
        assert entries is not None
        following = values if entries.successors is None else take(values, entries.successors)
        return self.average(
            following if entries.ends is None else jnp.where(entries.ends, 0, following)
        )

    def ending(self) -> ByState | None:
        return self.form.ending()

    def largest(self, values: Values) -> ByState:
        return self.form.largest(values)

    def restrict(self, policy: Policy) -> Careful:
        return Careful(self.form.restrict(policy))


def _sum_in_pairs(terms: ByEntry) -> ByState:
    while (width := terms.shape[-1]) > 1:
        half = -(-width // 2)
        rest = lax.pad(
            terms[..., half:], np.zeros((), terms.dtype), [(0, 0, 0)] * 2 + [(0, width % 2, 0)]
        )
        terms = terms[..., :half] + rest
    return terms[..., 0]
