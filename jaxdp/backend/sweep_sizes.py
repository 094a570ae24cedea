"""How a sweep is divided among calls, chunks and threads.

The accelerator's sizes are reasoned, and not yet measured.
"""

from jaxdp.backend.machine import core_count
from jaxdp.backend.tuning import Tuning

#: Taken one by one, a call's variants are some tens of milliseconds of work: at most so many
#: variants, pairs of a state and an action, and bytes of parameters and results.
_CALL_VARIANTS, _CALL_PAIRS, _CALL_BYTES = 1024, 2e6, 8e6
#: In lockstep, a call is padded to the least width, so that short sweeps share a compilation.
#: It takes at most the greatest width, and this share of the device's memory.
_LEAST_WIDTH, _GREATEST_WIDTH, _CALL_MEMORY_SHARE = 256, 16_384, 1 / 4
#: A solve is taken to hold this many arrays of the size of its largest at once.
LIVE_ARRAYS = 4
#: What was computed once for other values of the static parameters may keep this share of memory.
SHARED_MEMORY_SHARE = 1 / 16

#: A stored chunk is at most so many calls' work, which spreads the cost of its files, and a
#: store has at least so many chunks, so that an interruption loses little.
_STORED_CALLS, _LEAST_STORED_CHUNKS = 8, 32
#: Each thread, or each shard, gets at least so many chunks, which evens out their work.
_CHUNKS_A_THREAD, _CHUNKS_A_SHARD = 2, 4
#: On a CPU every core holds a chunk's results, so they take at most this many bytes.
_CHUNK_BYTES = 2**24

#: On a fine grid, a variant starts from the polynomial through so many neighbours' values.
NEIGHBOURS = 3
#: A run of such variants has from so many to so many, and a sweep has room for so many chunks of
#: whole runs, to share among its cores. These change results, within their bounds.
_SHORTEST_RUN, _LONGEST_RUN, _LEAST_RUNS = 4, 128, 64


def longest_run(tuning: Tuning, variants: int, points: int, stride: int, row_bytes: int) -> int:
    """Along an axis of so many `points`, `stride` variants apart; 0 if it is too short."""
    room = min(variants // _LEAST_RUNS, _CHUNK_BYTES // row_bytes) // stride
    most = min(points, room, _LONGEST_RUN)
    return 0 if tuning.lockstep or most < _SHORTEST_RUN else most


def call_width(
    tuning: Tuning, variants: int, pairs: int, io_bytes: int, working_bytes: int, memory: int
) -> int:
    """How many of these `variants` one call takes: a power of two.

    `pairs`, `io_bytes` (parameters and results) and `working_bytes` are one variant's. Without
    lockstep the width does not depend on `variants`, so neither does the program.
    """
    if tuning.lockstep:
        fits = memory * _CALL_MEMORY_SHARE / working_bytes
        most = min(_GREATEST_WIDTH, fits, max(2 * variants - 1, _LEAST_WIDTH))
    else:
        most = min(_CALL_VARIANTS, _CALL_PAIRS / pairs, _CALL_BYTES / io_bytes)
    return 1 << max(int(most).bit_length() - 1, 0)


def thread_count(tuning: Tuning, devices: int, working_bytes: int, memory: int) -> int:
    """One for each core of a CPU, as far as half the memory goes. Two for each accelerator, so
    that one's transfers overlap the other's work."""
    if not tuning.on_host:
        return 2 * devices
    return max(min(max(core_count(), devices), memory // (2 * working_bytes)), 1)


def least_chunks(threads: int, shards: int, stored: bool) -> int:
    """How many chunks a sweep is cut into at least, if it has that many variants."""
    if stored:
        return max(_LEAST_STORED_CHUNKS, _CHUNKS_A_SHARD * shards)
    # Shards on different machines must agree on the chunks, whatever their threads.
    return _CHUNKS_A_SHARD * shards if shards > 1 else _CHUNKS_A_THREAD * threads


def largest_chunk(tuning: Tuning, width: int, row_bytes: int, stored: bool) -> int:
    """The most variants in a chunk, given a call's `width` and the bytes of a variant's results."""
    if not tuning.on_host:
        return width
    return min(width * (_STORED_CALLS if stored else 1), max(_CHUNK_BYTES // row_bytes, 1))
