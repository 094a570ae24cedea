"""Sizes at which a built-in problem changes how it is computed, on any device."""

#: A table of `car_rental` with fewer entries is stored, not fused into its users, which would
#: otherwise divide to find each lot's index. A larger one is fused, to save its memory.
STORED_TABLE_LIMIT = 10**6
