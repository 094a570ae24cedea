"""What XLA is asked to do with a program for a CPU, by the size of its work.

Compiling takes about 5 ms for each kernel, whatever its size, and a solver has a hundred or more.
"""

import enum
from typing import Any

from jaxdp.backend.tuning import Tuning


class Scale(enum.Enum):
    #: The call itself costs more than the work, so the code is not optimised. That saves two
    #: fifths of the compilation.
    TINY = enum.auto()
    #: The arrays fit the cache, and splitting an operation costs more than it gains.
    SMALL = enum.auto()
    #: The same, for many models at once. Each keeps to one core, which lets XLA make one kernel of
    #: a whole loop; that takes longer to compile.
    SMALL_MANY = enum.auto()
    LARGE = enum.auto()


#: The most entries of a model that is built, and of one that is solved, as `TINY`; and as `SMALL`.
_TINY_BUILD, _TINY_SOLVE, _SMALL = 20_000, 1000, 200_000

#: That pass makes three kernels of each sum. Gain: 1.1 on car rentals, cold and warm.
_WHOLE_SUMS: dict[str, Any] = {"xla_disable_hlo_passes": "tree_reduction_rewriter"}
_ON_ONE_CORE = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_prefer_vector_width": 512,
    # A call into that library costs more than a small product.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_OPTIONS = {
    Scale.TINY: _WHOLE_SUMS | {"xla_backend_optimization_level": 0},
    Scale.SMALL: _WHOLE_SUMS,
    Scale.SMALL_MANY: _WHOLE_SUMS | _ON_ONE_CORE,
}


def options_for(scale: Scale) -> dict[str, Any] | None:
    return _OPTIONS.get(scale)


def _scale(tuning: Tuning, entries: float, tiny: float) -> Scale:
    if not tuning.on_host or entries > _SMALL:
        return Scale.LARGE
    return Scale.TINY if entries <= tiny else Scale.SMALL


def scale_to_build(tuning: Tuning, entries: float) -> Scale:
    return _scale(tuning, entries, _TINY_BUILD)


def scale_to_solve(tuning: Tuning, entries: float) -> Scale:
    """Only a solve with no fallback is sure to be short."""
    return _scale(tuning, entries, 0 if tuning.fallbacks else _TINY_SOLVE)


def scale_to_sweep(tuning: Tuning, pairs: int) -> Scale:
    return Scale.LARGE if _scale(tuning, pairs, 0) is Scale.LARGE else Scale.SMALL_MANY
