"""What a format is written in: the fields of a block, and the runs of values that they decode to.

In every format, sixteen neighbouring values share a scale and take their bits from sixteen neighbouring bytes.
That is a run. A lane decodes some neighbouring columns of it: many on a GPU, whose loads are best wide, and one
on the CPU, where the lanes of a wave make up the run. Small integers stay packed, a byte each, in 32-bit words.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import crosswave.lang as cw

RUN = 16

_LARGEST_LOAD = 16
_LEAST_HALF = 2.0**-24
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32}


@dataclass(frozen=True)
class Block:
    """One block of a row, as a lane that decodes `width` values of each run, from `column` on, sees it."""

    row: Any
    start: Any
    alignment: int
    column: Any
    width: int
    codebook: Any
    lead: int = 0
    """How much further on than `start` it lies. `alignment` is that of `start`."""
    is_staged: bool = False
    """Whether the row starts on a word, and may be read a word past its end."""

    def _load(self, offset: Any, size: int, alignment: int) -> Any:
        """Words that hold `size` bytes. `offset` is `alignment` plus a multiple of `size`."""
        start = self.start + self.lead + offset
        piece = math.gcd(size, self.lead + alignment, self.alignment, _LARGEST_LOAD)
        if self.is_staged and piece < 4 < size:
            # The words around them take half as many loads.
            skew = np.uint32(self.start + (self.lead + alignment) % 4)
            words, first = self.row.view(np.uint32, self.row.size // 4), skew // 4 + (self.lead + offset) // 4
            around = cw.vector(*(words[first + each] for each in range(size // 4 + 1))).astype(np.uint64)
            return ((around[:-1] | around[1:] << 32) >> skew % 4 * 8).astype(np.uint32)
        pieces = (
            cw.load_vector(self.row, start + each, piece, aligned=True) for each in range(0, size, piece)
        )
        parts = cw.vector(*(cw.bitcast(each, _UNSIGNED[min(piece, 4)]) for each in pieces))
        return cw.bitcast(parts, _UNSIGNED[min(size, 4)]).astype(np.uint32)

    def words(self, offset: int, count: int) -> Any:
        return self._load(offset, 4 * count, offset)

    def integer(self, offset: int, size: int, number: Any = 0) -> Any:
        """One of a table of unsigned integers of `size` bytes."""
        return self._load(offset + size * number, size, offset)[0]

    def half(self, offset: int) -> Any:
        return as_half(self.integer(offset, 2))

    def strip(self, offset: int, number: Any = 0) -> Any:
        """This lane's bytes from one of a table of sixteen-byte strips."""
        return self._load(offset + RUN * number + self.column, self.width, offset)

    def each(self, byte: int) -> Any:
        """A word with this in the place of every value."""
        return np.uint32(byte * 0x01010101 % 256 ** min(self.width, 4))

    def bits(self, words: Any, first: Any, count: int) -> Any:
        """A field of every byte."""
        return words >> first & self.each(2**count - 1)

    def columns(self) -> tuple[Any, ...]:
        """The first that each of the lane's words holds."""
        return tuple(self.column + each for each in range(0, self.width, 4))

    def spread(self, flags: Any) -> Any:
        """A word whose bytes are the lowest four bits."""
        return (flags & 15) * 0x00204081 & self.each(1)


def as_half(word: Any) -> Any:
    """The float16 in a word's lower half."""
    return np.float32(cw.bitcast(np.uint16(word), np.float16))


def byte_of(word: Any, number: Any) -> Any:
    return word >> 8 * number & 255


def _with_byte(word: Any, number: int, place: int, background: int) -> Any:
    """The float that `background` is, with one of its bytes replaced. NVIDIA does it in one permutation."""
    chosen = cw.bitcast(word, np.uint8)[number]
    parts = (chosen if each == place else np.uint8(background >> 8 * each & 255) for each in range(4))
    return cw.bitcast(cw.vector(*parts), np.float32)[0]


def _converts_slowly() -> bool:
    """NVIDIA turns integers into floats at a fraction of the rate at which it multiplies."""
    return cw.target().backend == "nvptx"


@dataclass(frozen=True)
class Codes:
    """The values `scale * (code - zero) - minimum`. Codes of eight bits are signed."""

    block: Block
    words: Any
    bits: int
    scale: Any
    zero: int = 0
    minimum: Any = None
    place: Any = 0
    """How far up their bytes the codes were stored, where they can be used with no shift."""

    def joined(self, later: "Codes") -> "Codes":
        """With the values of a run that has the same scale."""
        return replace(self, words=cw.vector(self.words, later.words))

    def _unsigned(self) -> tuple[Any, int]:
        """The words and the zero of the same values, as codes that have no sign."""
        return (self.words ^ self.block.each(128), 128) if self.bits == 8 else (self.words, self.zero)

    def _integers(self) -> Any:
        places = tuple((i, j) for i in range(len(self.words)) for j in range(min(self.block.width, 4)))
        if _converts_slowly():
            # The lowest byte of 2.0**23 counts in ones.
            words, zero = self._unsigned()
            return cw.vector(*(_with_byte(words[i], j, 0, 0x4B000000) for i, j in places)) - (2**23 + zero)
        codes = cw.vector(*(np.int32(byte_of(self.words[i], j)) for i, j in places))
        return (codes.astype(np.int8) if self.bits == 8 else codes - self.zero).astype(np.float32)

    def halves(self) -> Any:
        """Float16 numbers which, times `half_scale`, are the values before the minimum is taken.

        A byte is a subnormal as it stands. Codes go to the top of it, since matrix cores keep fewer bits of a sum
        of small ones.
        """
        (words, zero), step = self._unsigned(), 2 ** (8 - self.bits)
        parts = (part for code in cw.bitcast(words * step, np.uint8) for part in (code, np.uint8(0)))
        halves = cw.bitcast(cw.vector(*parts), np.float16)
        return halves - np.float16(zero * step * _LEAST_HALF) if zero else halves

    @property
    def half_scale(self) -> Any:
        return self.scale * (2.0 ** (self.bits - 8) / _LEAST_HALF)

    def values(self) -> Any:
        scaled = self._integers() * self.scale
        return scaled if self.minimum is None else scaled - self.minimum

    def add_dot(self, total: Any, x: Any, x_sum: Any) -> Any:
        """The scale is applied once, and what is subtracted from every value is applied to the sum of `x`."""
        scale, dot = self.scale, None
        if self.bits < 8 and _converts_slowly():
            # At the top of the mantissa of 128.0, a code needs no conversion and loses few bits to the offset.
            step = 2 ** (7 - self.bits)
            words = self.words * step
            factors = tuple(_with_byte(word, j, 2, 0x43000000) for word in words for j in range(4))
            scale, dot = scale * (1 / step), -(128 + step * self.zero) * x_sum
        else:
            factors = self._integers()
        for factor, element in zip(factors, x, strict=True):
            dot = factor * element if dot is None else cw.fma(factor, element, dot)
        total = cw.fma(scale, dot, total)
        return total if self.minimum is None else cw.fma(-self.minimum, x_sum, total)


@dataclass(frozen=True)
class Floats:
    """Values that are stored as they are."""

    elements: Any

    def values(self) -> Any:
        return self.elements.astype(np.float32)

    def add_dot(self, total: Any, x: Any, x_sum: Any) -> Any:
        for factor, element in zip(self.values(), x, strict=True):
            total += factor * element
        return total
