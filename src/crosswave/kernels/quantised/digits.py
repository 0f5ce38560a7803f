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
from crosswave.kernels.quantised.lanes import team_sums
from crosswave.kernels.quantised.scaling import normalised, power_of_two
from crosswave.kernels.quantised.sums import Problem
from crosswave.lang.nvidia_streaming import integer_dot

PIECE_RUNS = 4
PIECE = PIECE_RUNS * RUN
_WIDTH = 4
_QUAD = RUN // _WIDTH
"""So many lanes convert a piece. A lane's share is four values of each run."""
_SHARE_WORDS = 3 * PIECE_RUNS
_DIGIT_WORDS = _QUAD * _SHARE_WORDS
PIECE_BYTES = 4 * (_DIGIT_WORDS + PIECE_RUNS + 1)

_BITS = 22
_ROUNDER, _ROUNDER_BITS = np.float32(3 << _BITS), 0x4B400000
"""Added to a smaller float, this leaves the nearest integer in the mantissa, with 64 more in its high digit."""


def first_run(piece: Any, format: Format) -> Any:
    """A piece's runs are those that share their bytes, so neighbouring pieces may interleave."""
    stretch, place = divmod(piece, format.run_spacing)
    return stretch * format.run_spacing * PIECE_RUNS + place


def _by_run(share: Any) -> tuple[Any, ...]:
    return tuple(share[first : first + _WIDTH] for first in range(0, len(share), _WIDTH))


@dataclass(frozen=True)
class Digits:
    """One token's pieces, in shared memory."""

    pieces: Any
    """Each share's low and high digits, and then each run's sum, which also staggers the pieces' banks."""
    units: Any
    """What one is worth in each piece."""

    @classmethod
    def shared(cls, count: int) -> "Digits":
        return cls(cw.shared((count, _DIGIT_WORDS + PIECE_RUNS), np.uint32), cw.shared(count, np.float32))

    def _own_pieces(self) -> tuple[Any, ...]:
        firsts = range(0, len(self.pieces), cw.group_size(0) // _QUAD)
        return tuple(first + cw.local_id(0) // _QUAD for first in firsts)

    def load_shares(self, problem: Problem, token: int, batch: Any) -> tuple[Any, ...]:
        """This thread's. Past the end of the activations, the last piece is repeated."""
        format, last = problem.weights.format, max(problem.x.values.shape[2] // PIECE - 1, 0)

        def share(piece: Any) -> Any:
            start = first_run(min(piece, last), format) * RUN + cw.lane_id() % _QUAD * _WIDTH
            places = (start + each * format.run_spacing * RUN for each in range(PIECE_RUNS))
            return cw.vector(*(problem.x.load(token, batch, place, _WIDTH) for place in places))

        return tuple(map(share, self._own_pieces()))

    def store_shares(self, shares: tuple[Any, ...]) -> None:
        member = cw.lane_id() % _QUAD
        for number, share in zip(self._own_pieces(), shares, strict=True):
            if number < len(self.pieces):  # A wave's lanes agree.
                scaled, self.units[number] = normalised(share, _QUAD, _BITS)
                bits = cw.bitcast(scaled + _ROUNDER, np.int32)
                low = cw.bitcast(bits.astype(np.uint16), np.uint32)
                biased = cw.bitcast(cw.vector(*tuple(cw.bitcast(bits, np.uint8))[2::4]), np.uint32)
                high = biased + 0x40404040 ^ 0x80808080
                cw.store_vector(self.pieces[number], member * _SHARE_WORDS, cw.vector(low, high))
                total = team_sums(
                    tuple(functools.reduce(operator.add, each) for each in _by_run(bits)), _QUAD
                )
                surplus = np.int32(RUN * _ROUNDER_BITS % 2**32 - 2**32)
                self.pieces[number, _DIGIT_WORDS + member] = cw.bitcast(
                    np.float32(total - surplus), np.uint32
                )

    def load(self, number: Any) -> "Piece":
        words = cw.load_vector(self.pieces[number], 0, self.pieces.shape[1])
        return Piece(words[:_DIGIT_WORDS], cw.bitcast(words[_DIGIT_WORDS:], np.float32), self.units[number])


@dataclass(frozen=True)
class Piece:
    """One piece, in registers."""

    words: Any
    sums: Any
    unit: Any

    def _digits(self, four: int) -> tuple[Any, Any]:
        run, member = divmod(four, _QUAD)
        share = self.words[member * _SHARE_WORDS : (member + 1) * _SHARE_WORDS]
        return cw.bitcast(share[2 * run : 2 * run + 2], np.uint16), cw.bitcast(
            share[run - PIECE_RUNS], np.int8
        )

    def dot(self, parts: tuple[Codes, ...]) -> Any:
        """With the weights that these equal parts hold between them."""
        total, runs = np.float32(-0.0), PIECE_RUNS // len(parts)
        for number, codes in enumerate(parts):
            low = high = np.int32(0)
            for four, word in enumerate(codes.words, number * len(codes.words)):
                factors = cw.bitcast(word << codes.place, np.int8 if codes.bits == 8 else np.uint8)
                low_digits, high_digits = self._digits(four)
                low, high = integer_dot(low_digits, factors, low), integer_dot(high_digits, factors, high)
            dot = cw.fma(np.float32(high), np.float32(1 << 16), np.float32(low)) * power_of_two(-codes.place)
            x_sum = functools.reduce(operator.add, self.sums[number * runs : (number + 1) * runs])
            if codes.zero:
                dot = cw.fma(np.float32(-codes.zero), x_sum, dot)
            total = cw.fma(codes.scale, dot, total)
            if codes.minimum is not None:
                total = cw.fma(-codes.minimum, x_sum, total)
        return total * self.unit
