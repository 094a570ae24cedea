"""The sizes and thresholds of building and storing a model that are the same on every device."""

#: Past this many bytes, a JAX array on the host is worth copying with threads, in so many parts.
LARGE_COPY, COPY_PARTS = 2**22, 4
#: XLA shares the memory of a NumPy array that starts at a multiple of this many bytes.
ALIGNMENT = 64

#: This many bytes fit wherever JAX itself does, so the machine's memory is not looked up.
ALWAYS_FITS = 2**27
#: A solve holds a few dozen vectors over the states.
BYTES_PER_STATE = 200
#: An allowance for what a `step` function holds while it computes one outcome.
BYTES_PER_OUTCOME = 100
#: An allowance for an entry of a SciPy matrix: its index and probability, and a copy of both.
BYTES_PER_NONZERO = 24
#: By default a function's table takes at most this share of the memory, to leave room to solve.
STORED_SHARE = 1 / 8

#: After this many shapes of small tables, further ones are padded to shared sizes: those of up to
#: so many states, which then have up to so many entries.
UNPADDED_SHAPES, MOST_PADDED_STATES, MOST_PADDED_ENTRIES = 4, 256, 2**20

#: A table of `car_rental` with fewer entries is stored, not fused into its users, which would
#: otherwise divide to find each lot's index. A larger one is fused, to save its memory.
#: Storing makes a sweep 1.1 times as fast.
STORED_TABLE_LIMIT = 10**6

#: The rows of a SciPy matrix are all padded to the longest, if that is at most so many times
#: their mean length. Otherwise the entries past a usual length go to a list, the tail.
#: A small matrix may have more padding, so that it can share its programs.
MOST_PADDING, MOST_PADDING_IF_SMALL = 2, 6
#: What an entry of the tail costs in an expectation, in entries of the padded rows.
TAIL_COST = 4
#: One state's part of the tail is read so many entries at a time, since its length is traced.
TAIL_STRIDE = 64
#: A written-out sum is split into this many partial sums, which the processor overlaps.
#: That is 1.2 times as fast as one sum.
PARTIAL_SUMS = 4

#: The most probability that a banded factor may leave out of a row: float32's resolution.
NEGLIGIBLE = 1e-7

#: Up to this many states, a user's form is probed at each alone, at one expectation apiece. That
#: finds every negative probability.
PROBED_ALONE = 256
#: Beyond, states are probed in this many interleaved groups: a prime, to split a grid's axes.
PROBE_GROUPS = 61

#: From this many entries, a float32 row is added up in pairs where a bound at discount 1 needs it.
CAREFUL_ROW = 32

#: A sequential algorithm reads a row of up to this many entries without a loop.
UNROLLED_ENTRIES = 2


def factor_room(states: int, entries: int) -> int:
    """The numbers that the sparse factors of a chain may hold, at 12 bytes each.

    XLA clears them all before each use, so more room costs time.
    """
    return min(states * states, 2**15 + min(8 * entries, 2**26))


#: A robust backup is written out term by term in a table of at least so many entries, whose rows
#: have at most so many. Gain: 6 on 100,000 x 5 x 20, for a second of compilation.
WRITTEN_OUT_FROM, WIDEST_WRITTEN_OUT = 2**16, 24
