"""Every choice that makes a solve faster on one kind of device. None can change what is true.

A gain is how many times as long some work takes with that choice switched off. `scripts/tuning.py`
measures them, on the machine of `docs/performance.md`. The accelerator's settings are reasoned, and
have not been measured.
"""

import dataclasses
import functools
import math

import jax
from jaxtyping import PyTree

#: A threshold that is never reached.
NEVER = math.inf


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Tuning:
    """A model holds one as part of its structure, so each tuning compiles its own programs.

    The defaults are a CPU's.
    """

    #: Whether arrays lie in the host's memory, which they may then share with NumPy's.
    on_host: bool = True

    #: Whether the members of a `vmap` take their steps together. On a CPU each would wait for the
    #: slowest, and the working set would leave the cache, so they are solved one by one.
    #: Gain: 2.8 on 512 car rentals.
    lockstep: bool = False
    #: A lockstep batch of this many members hands its slowest `1 / narrowing` to a narrower one.
    #: Gain: up to 1.15, with a CPU in lockstep.
    narrow_from: int = 1024
    narrowing: int = 8

    #: Whether a loop over single numbers is fast, so that `graph/` can search and eliminate. A GPU
    #: waits for the host at every turn of one.
    sequential: bool = True
    #: Whether this model is like a long queue, so that its chains are solved by elimination. The
    #: solvers set it from the model's `Outline`. Without it, such a model is slow or is refused.
    narrow: bool = False
    #: Whether the program holds what only hard models need. A concrete solve first runs one
    #: without, which takes half to three quarters as long to compile and fails on such a model.
    fallbacks: bool = True

    #: The most actions in one reduction. XLA's CPU backend unrolls only a short one, and only an
    #: unrolled one is vectorised over the states. Gain: 1.8 on `savings`.
    action_group: float = 11
    #: The widest sparse row whose sum is written out term by term. XLA's CPU backend fuses that,
    #: but stores a whole gather before it reduces it. Wider rows take too long to compile.
    #: Gain: 1.4 on rows of 20.
    unrolled_row: int = 128
    #: From this many entries a dense product names its arithmetic, such as `F64_F64_F64`. That is
    #: the same precision as `HIGHEST`, with which JAX 0.12 multiplies in a scalar loop.
    #: Gain: 2.8 on a dense model of 1,000 x 20.
    named_arithmetic_from: float = 2**16
    #: A factor of up to `padded_factor` rows, in a grid of up to `padded_grid` afterstates, is
    #: padded with zeros to whole SIMD registers of `lanes` numbers. Gain: 1.2 on car rentals.
    padded_factor: int = 64
    padded_grid: int = 2**16
    lanes: int = 8

    #: From this many entries, in rows of at least `wide_row`, a table outgrows the cache. It is
    #: then kept as given, with a scale for each row, and is not copied to be normalised.
    #: Gain: 5.4 on building a dense model of 1,000 x 20.
    large_table: float = 2**21
    wide_row: int = 8
    #: From this many actions, a large table's backups skip those that cannot win.
    #: Gain: 2.9 on that model, and 2.7 on 50 steps of a sparse one.
    eliminate_from: float = 5
    #: Past this share of the states in doubt, reading all rows in order beats picking some out.
    most_in_doubt: float = 0.25
    #: Those states are taken in blocks of at most `1 / least_blocks` of all, so a few cost little.
    least_blocks: int = 64
    #: Whether, in a large table with fewer actions, the default method puts off evaluation while
    #: backups converge fast. Copying a policy's rows costs as much as reading them thirty times.
    #: Gain: 2.5 on a dense model of 2,500 x 2.
    backups_first: bool = True

    #: From this many states, policies are evaluated in float32, which halves the memory traffic.
    #: Gain: 2.1 on a 300 x 300 car rental; none to speak of on sparse models.
    float32_from: float = 8192
    #: From this many columns, a float32 factor is cut to the band that holds its chances, in
    #: blocks of `band_rows` by `band_columns`. Gain: 2.2 on a 600 x 600 car rental.
    banded_from: float = 384
    band_rows: int = 64
    band_columns: int = 128
    #: From this many states, a model whose episodes end breaks its first ties arbitrarily, so that
    #: news of the goal spreads during evaluation too. Gain: 6.5 on a 300 x 300 grid.
    scatter_ties_from: float = 2500

    #: How many transitions are computed or gathered at once. It bounds the memory.
    block_entries: int = 2**17
    #: The most bytes of a function's table that are stored by default, given the memory.
    stored_bytes: float = 7e8

    @staticmethod
    def of(arrays: PyTree = (), otherwise: Tuning | None = None) -> Tuning:
        """The tuning for the device that holds these arrays.

        Traced and NumPy arrays are on none. If all are such, it is `otherwise` or, failing that,
        the tuning for the device on which JAX would put them.
        """
        for array in jax.tree.leaves(arrays):
            if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
                return _for_platform(next(iter(array.devices())).platform)
        return otherwise or _for_platform(default_platform())

    @functools.cached_property
    def without_fallbacks(self) -> Tuning:
        return dataclasses.replace(self, fallbacks=False)

    def applied_to[T](self, tree: T) -> T:
        """A model, or a part of one, with this tuning wherever it holds one."""

        def is_tuning(node: object) -> bool:
            return isinstance(node, Tuning)

        return jax.tree.map(lambda node: self if is_tuning(node) else node, tree, is_leaf=is_tuning)


CPU = Tuning()
ACCELERATOR = Tuning(
    on_host=False,
    lockstep=True,
    sequential=False,
    action_group=NEVER,
    unrolled_row=0,
    named_arithmetic_from=NEVER,
    padded_factor=0,
    eliminate_from=NEVER,
    backups_first=False,
    float32_from=NEVER,
    block_entries=2**24,
    stored_bytes=NEVER,
)


def default_platform() -> str:
    """Where JAX puts new arrays, which `jax.default_device` may have changed."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def _for_platform(platform: str) -> Tuning:
    return CPU if platform == "cpu" else ACCELERATOR
