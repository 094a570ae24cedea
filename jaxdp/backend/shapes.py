"""The types of arrays, with their shapes.

`S` counts the states, `A` the actions and `K` the entries of a row. `*space` is the state space's
own shape, which users see; inside the package the states lie along one flat axis.
"""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

T = TypeVar("T")

Scalar: TypeAlias = Float[Array, ""]
#: An index, a count or a `Status` code.
Integer: TypeAlias = Int[Array, ""]
Flag: TypeAlias = Bool[Array, ""]

#: A number for each state.
Values: TypeAlias = Float[Array, "S"]
#: An action's index for each state.
Policy: TypeAlias = Int[Array, "S"]
#: A set of states.
StateMask: TypeAlias = Bool[Array, "S"]
#: A linear function of values, such as a chain's expectation.
LinearMap: TypeAlias = Callable[[Values], Values]

#: A number for each pair of a state and an action, as users and forms lay them out.
ByState: TypeAlias = Float[Array, "S A"]
MaskByState: TypeAlias = Bool[Array, "S A"]
#: The same, transposed. Solvers use this order, because reducing over actions then vectorises.
ByAction: TypeAlias = Float[Array, "A S"]
MaskByAction: TypeAlias = Bool[Array, "A S"]
#: A number for each entry of each pair's row.
ByEntry: TypeAlias = Float[Array, "S A K"]

#: Any one-dimensional array of floats.
Vector: TypeAlias = Float[Array, "n"]
#: Some states, actions or events.
Indices: TypeAlias = Int[Array, "n"]
#: Floats of any one shape.
Floats: TypeAlias = Float[Array, "*shape"]
#: An array of any shape and type, on a device or on the host.
AnyArray: TypeAlias = Shaped[Array, "..."] | np.ndarray
#: One number, which may be traced.
Number: TypeAlias = float | Scalar
#: A truth value that may be known before the program runs.
Condition: TypeAlias = bool | Flag
#: What users may pass for an array: an array, a number or nested lists.
Numbers: TypeAlias = ArrayLike
