"""Sequential algorithms, written as ordinary loops over mutable arrays and compiled for a CPU.

    total, squares = Variables(sum=0), Cells.zeros(10, jnp.int32)

    @kernel
    def _():
        @each(0, 10)
        def _(i):
            squares[i] = i * i
            total.sum += i

`kernel`, `each`, `repeat_while` and `when` trace the function below them at once, and thread what
it assigns through a `lax` loop or branch. XLA then runs a step in a few nanoseconds. Such code has
no derivative, and belongs under `one_by_one`, since a `vmap` would copy the arrays at every step.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Shaped

from jaxdp.backend.batching import with_constants
from jaxdp.backend.shapes import Condition, Flag, Integer

type Item = Shaped[Array, ""]
type Items = Shaped[Array, " n"]
type Index = int | Integer
type Block = Callable[[], None]
type _Contents = list[Shaped[Array, "..."]]

#: Everything that the code being traced could assign to.
_in_scope = contextvars.ContextVar[list["_Box"]]("in_scope")


def sequential[T](
    function: Callable[..., T], static_argnums: int | tuple[()] = ()
) -> Callable[..., T]:
    """Mark a function of arrays that makes `Cells` or `Variables`. It is traced once a shape."""

    @functools.wraps(function)
    def scoped(*arguments: object) -> T:
        token = _in_scope.set([])
        try:
            return function(*arguments)
        finally:
            _in_scope.reset(token)

    return jax.jit(scoped, static_argnums=static_argnums)


class _Box:
    def __init__(self, contents: Shaped[Array, "..."]) -> None:
        self.contents = contents
        _in_scope.get().append(self)


class Cells(_Box):
    """A vector that is updated in place. `contents` is its present value."""

    @staticmethod
    def zeros(size: int, dtype: DTypeLike = np.int32) -> Cells:
        """At least `size` of them: XLA would make arrays of one length once, and copy them."""
        taken = {box.contents.size for box in _in_scope.get()}
        return Cells(jnp.zeros(next(n for n in itertools.count(size) if n not in taken), dtype))

    def __getitem__(self, index: Index) -> Item:
        # XLA copies a whole array unless it can tell that each read comes before the next write.
        # Writing the item back proves that.
        found = item(self.contents, index)
        self[index] = found
        return found

    def __setitem__(self, index: Index, value: ArrayLike) -> None:
        value = _cast(value, self.contents.dtype)
        self.contents = _apart(_write(self.contents, _as_index(index), value))


class Variables:
    """Named scalars. Each keeps the type of its first value; a Python integer is an int32."""

    def __init__(self, **first: ArrayLike) -> None:
        for name, value in first.items():
            dtype = np.int32 if type(value) is int else None
            vars(self)[f"_{name}"] = _Box(jnp.asarray(value, dtype))

    def __getattr__(self, name: str) -> Item:
        return vars(self)[f"_{name}"].contents

    def __setattr__(self, name: str, value: ArrayLike) -> None:
        box = vars(self)[f"_{name}"]
        box.contents = _cast(value, box.contents.dtype)


def item(vector: Items, index: Index) -> Item:
    """`vector[index]`, for a vector that never changes. An index out of range is clipped."""
    return _apart(_read(vector, _as_index(index)))


@jax.jit
def _read(vector: Items, index: Integer) -> Item:
    return lax.dynamic_index_in_dim(vector.ravel(), index.astype(np.uint32), keepdims=False)


@jax.jit
def _write(vector: Items, index: Integer, value: Item) -> Items:
    return lax.dynamic_update_slice(vector, value[None], [index.astype(np.uint32)])


def _apart[T](result: T) -> T:
    """Keep the call that made this result out of XLA's fusions. A fused read may be moved past a
    write; and JAX 0.12 splits up a `kernel` in which two fusions touch large arrays."""
    return set_xla_metadata(result, inlineable="false")


def lesser(first: Item, second: ArrayLike) -> Item:
    """`jnp.minimum` in one instruction, which may drop a NaN."""
    return jnp.where(first < second, first, second)


def greater(first: Item, second: ArrayLike) -> Item:
    return jnp.where(first > second, first, second)


def _cast(value: ArrayLike, dtype: DTypeLike) -> Item:
    return lax.convert_element_type(value, dtype)


def _as_index(index: Index) -> Integer:
    return _cast(index, np.int32)


class _Traced:
    """A block, as a function of what it assigns to and of its own arguments."""

    def __init__(self, block: Callable[..., Flag | None], *examples: Integer) -> None:
        scope = _in_scope.get()
        boxes, self._before = list(scope), [box.contents for box in scope]

        def run(contents: _Contents, *arguments: Integer) -> tuple[_Contents, Flag | None]:
            for box, content in zip(boxes, contents, strict=True):
                box.contents = content
            result = block(*arguments)
            self._places = [i for i, x in enumerate(contents) if boxes[i].contents is not x]
            return [boxes[place].contents for place in self._places], result

        self._code = jax.make_jaxpr(run)(self._before, *examples)
        del scope[len(boxes) :]
        for box, content in zip(boxes, self._before, strict=True):
            box.contents = content
        self._assigned = [boxes[place] for place in self._places]
        self.start = [box.contents for box in self._assigned]

    def __call__(self, contents: _Contents, *arguments: Integer) -> _Contents:
        """The new contents, and then the block's result if it has one."""
        changed = dict(zip(self._places, contents, strict=True))
        inputs = [changed.get(place, x) for place, x in enumerate(self._before)]
        return jax.core.eval_jaxpr(self._code.jaxpr, self._code.consts, *inputs, *arguments)

    def finish(self, contents: _Contents) -> None:
        for box, content in zip(self._assigned, contents, strict=True):
            box.contents = content


def kernel(block: Block) -> None:
    """Compile the block as one function. Outside one, each operation costs about 50 ns more."""
    code = _Traced(block)
    apply, constants = with_constants(code.__call__, code.start)

    # XLA must not see that an argument is a constant.
    called = jax.jit(apply)(*jax.tree.map(lax.optimization_barrier, (constants, code.start)))
    called = set_xla_metadata(called, xla_cpu_small_call="true", inlineable="false")
    code.finish(lax.optimization_barrier(called))


def _loop(
    going: Flag, turn: Callable[[Flag, _Contents], tuple[Flag, _Contents]], code: _Traced
) -> None:
    end = lax.while_loop(lambda carry: carry[0], lambda carry: turn(*carry), (going, code.start))
    code.finish(end[1])


def when(condition: Condition) -> Callable[[Block], None]:
    """`if condition:`"""

    def run(block: Block) -> None:
        if condition is True:
            block()
        elif condition is not False:
            code = _Traced(block)
            # Not `lax.cond`, around which XLA copies some arrays.
            _loop(condition, lambda due, contents: (~due, code(contents)), code)

    return run


def repeat_while(condition: Callable[[], Flag]) -> Callable[[Block], None]:
    """`while condition():`"""

    def run(block: Block) -> None:
        def goes_on() -> Flag:
            block()
            return condition()

        def turn(_: Flag, contents: _Contents) -> tuple[Flag, _Contents]:
            *contents, going = code(contents)
            return going, contents

        going, code = condition(), _Traced(goes_on)
        _loop(going, turn, code)

    return run


def each(start: Index, stop: Index) -> Callable[[Callable[[Integer], None]], None]:
    """`for i in range(start, stop):`"""

    def run(body: Callable[[Integer], None]) -> None:
        first = _as_index(start)
        if isinstance(start, int) and isinstance(stop, int) and stop == start + 1:
            return body(first)

        def turn(carry: tuple[Integer, _Contents]) -> tuple[Integer, _Contents]:
            return carry[0] + 1, code(carry[1], carry[0])

        code = _Traced(body, first)
        code.finish(lax.while_loop(lambda carry: carry[0] < stop, turn, (first, code.start))[1])

    return run
