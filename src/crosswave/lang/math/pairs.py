"""Numbers of twice the precision, held as the sum of two floats, so that float32 never needs float64.

An infinity or an overflow leaves `high` as plain arithmetic would, and NaN in `low`.
"""

from dataclasses import dataclass
from typing import Any

from crosswave.lang.math.floats import Table, by_type
from crosswave.lang.math.rules import rough_inverse, rough_root
from crosswave.lang.primitives import fma, rounded_multiply


@dataclass(frozen=True)
class Pair:
    """The other operand may be a pair or a float. After a sum that cancels, `low` may not be small."""

    high: Any
    low: Any

    def __neg__(self) -> "Pair":
        return Pair(-self.high, -self.low)

    def __add__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            total = exact_sum(self.high, other.high)
            return Pair(total.high, total.low + (self.low + other.low))
        total = exact_sum(self.high, other)
        return Pair(total.high, total.low + self.low)

    def __sub__(self, other: Any) -> "Pair":
        return self + -other

    def __mul__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            product = self * other.high
            return Pair(product.high, fma(self.high, other.low, product.low))
        product = exact_product(self.high, other)
        return Pair(product.high, fma(self.low, other, product.low))

    def __truediv__(self, other: "Pair") -> "Pair":
        return self._divided(other, 1 / other.high)

    def over_modest(self, other: "Pair") -> "Pair":
        """A quicker division, by a number far from the type's limits."""
        return self._divided(other, rough_inverse(other.high))

    def _divided(self, other: "Pair", inverse: Any) -> "Pair":
        quotient = rounded_multiply(self.high, inverse)
        rest = fma(-quotient, other.high, self.high) + fma(-quotient, other.low, self.low)
        return Pair(quotient, rest * inverse)

    def sqrt(self) -> "Pair":
        """Of zero, or of a number far from the type's limits."""
        root = rough_root(self.high)
        rest = fma(-root, root, self.high) + self.low
        return Pair(root, rest * rough_inverse(root + root) if root > 0 else 0)

    def normalised(self) -> "Pair":
        return ordered_sum(self.high, self.low)

    def rounded(self) -> Any:
        return self.high + self.low


def exact_sum(x: Any, y: Any) -> Pair:
    total = x + y
    from_y = total - x
    return Pair(total, (x - (total - from_y)) + (y - from_y))


def ordered_sum(larger: Any, smaller: Any) -> Pair:
    """A cheaper `exact_sum`, where the first is zero or its exponent is at least the second's."""
    total = larger + smaller
    return Pair(total, smaller - (total - larger))


def exact_product(x: Any, y: Any) -> Pair:
    product = rounded_multiply(x, y)
    return Pair(product, fma(x, y, -product))


def as_pair(x: Any) -> Pair:
    return Pair(x, x.dtype.type(0))


def select(condition: Any, chosen: Pair, otherwise: Pair) -> Pair:
    return Pair(chosen.high if condition else otherwise.high, chosen.low if condition else otherwise.low)


def constant(like: Any, table: Table) -> Pair:
    high, low, _ = by_type(like, *table)
    return Pair(like.dtype.type(high), like.dtype.type(low))
