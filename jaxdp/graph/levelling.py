"""An upper bound on a block's values that holds up where many actions nearly tie.

Such actions may keep an episode going for ages, and a rounding at each step would add up without
limit. But a pair that pays nothing is worth no more than its best successor, whatever the rounding.
So the bound levels out over such a region, and stops rising.
"""

import jax.numpy as jnp

from jaxdp.backend import budgets
from jaxdp.backend.sequential import Cells, Variables, each, greater, lesser, repeat_while
from jaxdp.backend.shapes import Flag, Integer
from jaxdp.graph.block import Block


def raise_above_all(block: Block, upper: Cells) -> Flag:
    """Raise `upper` until no pair improves on it. Returns whether that was reached."""
    ledger, now = block.ledger, Variables(passes=0, raised=True)

    def lift(node: Integer) -> None:
        most = Variables(needed=-ledger.infinity, roomy=-ledger.infinity)
        growth = 2 + now.passes.astype(ledger.dtype) / budgets.PASSES_A_MARGIN

        @block.each_pair(node)
        def _(pair: Integer) -> None:
            ahead, size = block.expect(pair, upper)
            worth, noise = (
                block.gain[pair] + ahead,
                ledger.rounding * (size + block.magnitude[pair]),
            )
            cap = Variables(level=block.ceiling[pair])

            @each(block.first_edge[pair], block.first_edge[pair + 1])
            def _(edge: Integer) -> None:
                cap.level = greater(cap.level, upper[block.to[edge]])

            most.needed = greater(lesser(worth + noise, cap.level), most.needed)
            most.roomy = greater(lesser(worth + growth * noise, cap.level), most.roomy)

        short = ~(most.needed <= upper[node])
        upper[node], now.raised = jnp.where(short, most.roomy, upper[node]), now.raised | short

    @repeat_while(lambda: now.raised & (now.passes < budgets.most_lifts(block.size.nodes)))
    def _() -> None:
        now.passes, now.raised = now.passes + 1, False
        each(0, block.size.nodes)(lift)

    return ~now.raised
