"""Gives some activations one exponent, so that narrow types can hold them."""

from typing import Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.quantised.lanes import among

_MANTISSA_BITS, _BIAS = 23, 127


def power_of_two(exponent: Any) -> Any:
    return cw.bitcast(np.int32(exponent + _BIAS) << _MANTISSA_BITS, np.float32)


def _greatest(sizes: tuple[Any, ...]) -> Any:
    """As a tree, since the whole group waits for it."""
    half = len(sizes) // 2
    return max(_greatest(sizes[:half]), _greatest(sizes[half:])) if half else sizes[0]


def normalised(elements: Any, team: int, bits: int) -> tuple[Any, Any]:
    """Scales a team's elements exactly, so that the greatest has `bits` before its point, and gives what one is
    then worth. That is NaN if any is not finite.
    """
    greatest = among(_greatest(tuple(map(abs, elements))), team, max)
    exponent = (cw.bitcast(greatest, np.int32) >> _MANTISSA_BITS & 255) - _BIAS
    # In two steps, as the whole factor might overflow.
    shift = bits - 1 - exponent
    first, second = shift >> 1, shift - (shift >> 1)
    unit = np.float32(np.nan) if exponent > _BIAS else power_of_two(-first) * power_of_two(-second)
    return elements * power_of_two(first) * power_of_two(second), unit
