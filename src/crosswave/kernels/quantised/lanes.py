"""Exchanges within teams of neighbouring lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np

import crosswave.lang as cw

LANES = 32
"""Of a wave on NVIDIA."""


def among(value: Any, team: int, combine: Callable[[Any, Any], Any]) -> Any:
    """Every lane gets its team's result."""
    for level in cw.unroll(range(team.bit_length() - 1)):
        value = combine(value, cw.shuffle(value, cw.lane_id() ^ 1 << level))
    return value


def team_sums(partial: tuple[Any, ...], team: int) -> Any:
    """Lane k gets the total of sum k, modulo their number. Each exchange halves what a lane has left."""
    lane = cw.lane_id()
    for level in cw.unroll(range(team.bit_length() - 1)):
        other, is_odd = lane ^ 1 << level, lane >> level & 1 == 1
        if len(partial) == 1:
            partial = (partial[0] + cw.shuffle(partial[0], other),)
        else:
            pairs = zip(partial[::2], partial[1::2], strict=True)
            partial = tuple(
                np.where(is_odd, odd, even) + cw.shuffle(np.where(is_odd, even, odd), other)
                for even, odd in pairs
            )
    return partial[0]
