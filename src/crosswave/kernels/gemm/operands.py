"""How a kernel finds the elements of a matrix that lies anywhere in memory.

An element's place is the sum of three parts, from its batch, its row and its column. Each of those indices
is split into digits that have their own strides, which covers transposes, multi-index tensors and a
convolution's im2col matrix alike. A place is a vector: the offset, then any coordinates that must stay inside
an image for the element to be more than padding.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import crosswave.lang as cw

Index = tuple[Any, Any]

CACHE_LINE_BYTES = 64


class Grain(NamedTuple):
    """How an operand's elements lie together in memory."""

    along: int
    spacing: int
    run: int
    itemsize: int


@dataclass(frozen=True)
class Digit:
    length: cw.Divisor | None
    """None for the slowest digit, which takes what is left."""
    stride: Any
    """None where it is one, so that the compiler can see which elements are neighbours."""
    moves: tuple[Any, ...]
    """How far a step moves each coordinate."""


@dataclass(frozen=True)
class Axis:
    length: Any
    digits: tuple[Digit, ...]
    """Fastest first. An axis along which the operand is broadcast has none."""

    def advance(self, place: Any, index: Any) -> Any:
        index = place.dtype.type(index)
        for digit in self.digits:
            value = index
            if digit.length is not None:
                index, value = divmod(index, digit.length)
            distance = value if digit.stride is None else value * digit.stride
            place += cw.vector(distance, *(value * move for move in digit.moves))
        return place


@dataclass(frozen=True)
class Operand:
    """A batch of matrices. Places are unsigned, and wrap on the way to a sum that does not."""

    data: Any
    """All the memory that it spans, as a flat array."""
    origin: tuple[Any, ...]
    limits: tuple[Any, ...]
    batch: Axis
    axes: tuple[Axis, Axis]
    along: Annotated[int, cw.constexpr]
    """The axis, 0 or 1, along which elements lie closest together."""
    spacing: Annotated[int, cw.constexpr]
    """How far apart on that axis neighbours in memory are: a power of two."""
    run: Annotated[int, cw.constexpr]
    """Such neighbours come in aligned vectors of this many."""

    @property
    def is_in_memory(self) -> bool:
        """Unless it says otherwise, a subclass computes its elements as they are loaded."""
        return self.__class__ is Operand

    @property
    def is_aligned(self) -> bool:
        """Whether every run is aligned, and is wholly there or wholly missing."""
        return True

    @property
    def grain(self) -> Grain:
        return Grain(self.along, self.spacing, self.run, self.data.dtype.itemsize)

    def at_batch(self, index: Any) -> "Operand":
        return replace(self, origin=tuple(self.batch.advance(cw.vector(*self.origin), index)))

    def locate(self, index: Index) -> tuple[Any, Any]:
        """An element's offset in `data`, and whether there is such an element."""
        place = cw.vector(*self.origin)
        exists = True
        for axis, position in zip(self.axes, index, strict=True):
            place = axis.advance(place, position)
            exists &= position < axis.length
        for coordinate, limit in zip(tuple(place)[1:], self.limits, strict=True):
            exists &= coordinate < limit
        return place[0], exists

    def load(self, index: Index, width: int) -> Any:
        """Up to a run of elements, or zeros where there are none."""
        offset, exists = self.locate(index)
        return cw.load_vector(self.data, offset, width, exists, aligned=True)

    def load_nearest(self, index: Index, width: int) -> Any:
        """For values that go unused outside the matrix. With no mask, repeated loads merge into one."""
        last = tuple(
            axis.length - (width if number == self.along else 1) for number, axis in enumerate(self.axes)
        )
        offset, _ = self.locate((min(index[0], last[0]), min(index[1], last[1])))
        return cw.load_vector(self.data, offset, width, aligned=True)

    def prefetch(self, index: Index) -> None:
        """The cache lines of one load and the next. A core's own prefetchers follow only a few long streams."""
        offset, _ = self.locate(index)
        for further in cw.unroll(range(0, cw.wave_size() + 1, CACHE_LINE_BYTES // self.data.dtype.itemsize)):
            cw.prefetch(self.data, offset + further)

    def store(self, index: Index, elements: Any) -> None:
        offset, exists = self.locate(index)
        cw.store_vector(self.data, offset, elements, exists, aligned=True)


def shifted(index: Index, by: Index) -> Index:
    return index[0] + by[0], index[1] + by[1]
