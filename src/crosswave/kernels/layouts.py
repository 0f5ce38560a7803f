"""What the memory-bound kernels share: walking strided arrays in step, and moving runs of their elements."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import crosswave.lang as cw
from crosswave.runtime import View

VECTOR_BYTES = 16


def covering(length: int, step: int) -> int:
    """How many steps it takes to cover a length."""
    return -(-length // step)


def power_of_two_covering(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def fewest_axes(views: Sequence[View], axes: Iterable[int], leader: int | None = 0) -> list[View]:
    """Only these axes, ordered as the leader lies in memory, and merged where they step as one in every view.

    With no leader they keep their order. At least one axis is left.
    """
    shape = views[0].shape
    axes = [axis for axis in axes if shape[axis] > 1]
    if not axes:
        return [view.restrided((1,), (0,)) for view in views]
    if leader is not None:
        axes.sort(key=lambda axis: (views[leader].strides[axis] != 0, -abs(views[leader].strides[axis])))
    sizes: list[int] = []
    steps: list[list[int]] = []
    for axis in axes:
        size = shape[axis]
        strides = [view.strides[axis] for view in views]
        if steps and steps[-1] == [size * stride for stride in strides]:
            steps.pop()
            size *= sizes.pop()
        sizes.append(size)
        steps.append(strides)
    return [
        view.restrided(tuple(sizes), strides)
        for view, strides in zip(views, zip(*steps, strict=True), strict=True)
    ]


def divisors_of(shape: Sequence[int]) -> tuple[cw.Divisor, ...]:
    """For counting through several axes as one."""
    # Past the end a work-item still works out an index, which it does not use.
    wide = math.prod(shape) >= 1 << 30
    return tuple(cw.Divisor.of(size, wide) for size in shape[1:])


def digits_of(number: Any, divisors: tuple[cw.Divisor, ...]) -> tuple[Any, ...]:
    """The index that has this number in C order."""
    digits: tuple[Any, ...] = ()
    for divisor in reversed(divisors):
        number, digit = divmod(number, divisor)
        digits = (digit, *digits)
    return (number, *digits)


def takes_vectors(view: View) -> bool:
    """Whether every run along the last axis is contiguous, and starts where a whole vector may."""
    *outer, last = view.strides
    starts = (view.alignment, *(stride * view.dtype.itemsize for stride in outer))
    return last == 1 and all(start % VECTOR_BYTES == 0 for start in starts)


def load_run(
    array: Any, index: tuple[Any, ...], width: int, repeated: bool, where: Any = True, aligned: bool = False
) -> Any:
    """`width` elements along the last axis, which are all one if `repeated`. Zeros unless `where` holds."""
    if repeated:
        return tuple(cw.load_vector(array, (*index[:-1], 0), 1, where)) * width
    return cw.load_vector(array, index, width, where, aligned=aligned)


def store_run(array: Any, index: tuple[Any, ...], elements: tuple[Any, ...], aligned: bool = False) -> None:
    if len(elements) == 1:
        array[index] = elements[0]
    else:
        cw.store_vector(array, index, cw.vector(*elements), aligned=aligned)
