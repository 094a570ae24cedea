"""How much work `fit` spends on a descent, and on testing its end."""

#: For an optimiser with a line search, such as L-BFGS: the steps without a fall in the loss after
#: which it has stalled, and its default limit on steps.
LINE_SEARCH_PATIENCE, LINE_SEARCH_STEPS = 5, 1000
#: The same for any other, such as Adam, whose steps are short and need not lower the loss.
PLAIN_PATIENCE, PLAIN_STEPS = 200, 20_000

#: The default `tol`, in float64 and in float32.
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-7, 1e-4

#: Up to this many parameters, a stall is probed along each one as well as downhill.
PROBED_ALONE = 16
#: After a stall, probes have this many lengths: a tenth of a parameter's size, a hundredth, ...
PROBE_LENGTHS = 8

#: The sizes of the nudges from which an end is tested, relative to each parameter. The next is
#: tried if a descent ends at a higher loss.
NUDGES = (1e-1, 1e-3, 1e-5)
#: A descent has come back once its distance from the end is this share of the nudge's size.
RETURNED = 1e-3
