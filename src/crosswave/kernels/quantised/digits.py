"""Activations as 23-bit integers, by which codes can be multiplied four at a time, as they are packed.

The values of a piece share the exponent of the greatest, so each is held about as closely as float32 would hold
a sum that included the greatest. It is cut into a low digit of 16 bits and a signed high one.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.quantised.blocks import RUN, Codes
from crosswave.kernels.quantised.formats import Format
from crosswave.kernels.quantised.lanes import among
from crosswave.kernels.quantised.scaling import normalised, power_of_two
from crosswave.kernels.quantised.sums import Problem
from crosswave.lang.nvidia_streaming import integer_dot

PIECE_RUNS = 4
PIECE = PIECE_RUNS * RUN
_SHARE = 8
"""A lane converts this many neighbouring values. Every group reads them all, so a wave must ask for whole lines."""
_LOW_WORDS, _DIGIT_WORDS = PIECE // 2, PIECE // 2 + PIECE // 4
PIECE_BYTES = 4 * (_DIGIT_WORDS + PIECE_RUNS + 1)

_BITS = 22
_ROUNDER = np.float32(3 << _BITS)
"""Added to a smaller float, this leaves the nearest integer in the mantissa, with 64 more in its high digit."""


def first_run(piece: Any, format: Format) -> Any:
    """A piece's runs are those that share their bytes, so neighbouring pieces may interleave."""
    stretch, place = divmod(piece, format.run_spacing)
    return stretch * format.run_spacing * PIECE_RUNS + place


@dataclass(frozen=True)
class Digits:
    """One token's pieces, in shared memory."""

    pieces: Any
    """The low digits, the high ones, and then each run's sum, which also staggers the pieces' banks."""
    units: Any
    """What one is worth in each piece."""

    @classmethod
    def shared(cls, count: int) -> "Digits":
        return cls(cw.shared((count, _DIGIT_WORDS + PIECE_RUNS), np.uint32), cw.shared(count, np.float32))

    def _own_shares(self) -> tuple[Any, ...]:
        """Each is a piece, and a place in it."""
        firsts = range(0, len(self.pieces) * PIECE, cw.group_size(0) * _SHARE)
        return tuple(divmod(first + cw.local_id(0) * _SHARE, PIECE) for first in firsts)

    def load_shares(self, problem: Problem, token: int, batch: Any) -> tuple[Any, ...]:
        """This thread's. Past the end of the activations, the last is repeated."""
        format, last = problem.weights.format, max(problem.x.values.shape[2] - _SHARE, 0)
        starts = (
            (first_run(piece, format) + place // RUN * format.run_spacing) * RUN + place % RUN
            for piece, place in self._own_shares()
        )
        return tuple(problem.x.load(token, batch, min(start, last), _SHARE) for start in starts)

    def store_shares(self, shares: tuple[Any, ...]) -> None:
        for (number, place), share in zip(self._own_shares(), shares, strict=True):
            scaled, unit = normalised(share, PIECE // _SHARE, _BITS)
            bits = cw.bitcast(scaled + _ROUNDER, np.int32)
            low = cw.bitcast(bits.astype(np.uint16), np.uint32)
            biased = cw.bitcast(cw.vector(*tuple(cw.bitcast(bits, np.uint8))[2::4]), np.uint32)
            high = biased + 0x40404040 ^ 0x80808080  # Takes 64 from each byte, with no borrowing.
            integers = bits - cw.bitcast(_ROUNDER, np.int32)
            total = among(functools.reduce(operator.add, integers), RUN // _SHARE, operator.add)
            if number < len(self.pieces):
                piece, self.units[number] = self.pieces[number], unit
                cw.store_vector(piece, place // 2, low)
                cw.store_vector(piece, _LOW_WORDS + place // 4, high)
                piece[_DIGIT_WORDS + place // RUN] = cw.bitcast(np.float32(total), np.uint32)

    def load(self, number: Any) -> "Piece":
        words = cw.load_vector(self.pieces[number], 0, self.pieces.shape[1])
        sums = cw.bitcast(words[_DIGIT_WORDS:], np.float32)
        return Piece(words[:_LOW_WORDS], words[_LOW_WORDS:_DIGIT_WORDS], sums, self.units[number])


@dataclass(frozen=True)
class Piece:
    """One piece, in registers."""

    low: Any
    high: Any
    sums: Any
    unit: Any

    def dot(self, parts: tuple[Codes, ...]) -> Any:
        """With the weights that these equal parts hold between them."""
        total, runs = np.float32(-0.0), PIECE_RUNS // len(parts)
        for number, codes in enumerate(parts):
            low = high = np.int32(0)
            for four, word in enumerate(codes.words, number * len(codes.words)):
                factors = cw.bitcast(word << codes.place, np.int8 if codes.bits == 8 else np.uint8)
                low = integer_dot(cw.bitcast(self.low[2 * four : 2 * four + 2], np.uint16), factors, low)
                high = integer_dot(cw.bitcast(self.high[four], np.int8), factors, high)
            dot = cw.fma(np.float32(high), np.float32(1 << 16), np.float32(low)) * power_of_two(-codes.place)
            x_sum = functools.reduce(operator.add, self.sums[number * runs : (number + 1) * runs])
            if codes.zero:
                dot = cw.fma(np.float32(-codes.zero), x_sum, dot)
            total = cw.fma(codes.scale, dot, total)
            if codes.minimum is not None:
                total = cw.fma(-codes.minimum, x_sum, total)
        return total * self.unit
