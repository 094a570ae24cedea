"""The types of arrays, with their shapes.

`S` counts the states, `A` the actions and `K` the entries of a row. `*space` is the state space's
own shape, which users see; inside the package the states lie along one flat axis.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

type Scalar = Float[Array, ""]
#: An index, a count or a `Status` code.
type Integer = Int[Array, ""]
type Flag = Bool[Array, ""]

#: A number for each state.
type Values = Float[Array, "S"]
#: An action's index for each state.
type Policy = Int[Array, "S"]
#: A set of states.
type StateMask = Bool[Array, "S"]
#: A linear function of values, such as a chain's expectation.
type LinearMap = Callable[[Values], Values]

#: A number for each pair of a state and an action, as users and forms lay them out.
type ByState = Float[Array, "S A"]
type MaskByState = Bool[Array, "S A"]
#: The same, transposed. Solvers use this order, because reducing over actions then vectorises.
type ByAction = Float[Array, "A S"]
type MaskByAction = Bool[Array, "A S"]
#: A number for each entry of each pair's row.
type ByEntry = Float[Array, "S A K"]

#: Any one-dimensional array of floats.
type Vector = Float[Array, "n"]
#: Some states, actions or events.
type Indices = Int[Array, "n"]
#: Floats of any one shape.
type Floats = Float[Array, "*shape"]
#: An array of any shape and type, on a device or on the host.
type AnyArray = Shaped[Array, "..."] | np.ndarray
#: One number, which may be traced.
type Number = float | Scalar
#: A truth value that may be known before the program runs.
type Condition = bool | Flag
#: What users may pass for an array: an array, a number or nested lists.
type Numbers = ArrayLike
