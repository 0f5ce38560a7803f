"""Sorts a contraction's indices into batch, rows, columns and depth, and orders each group for the caches.

Any order gives the right result. The aim is that a tile, which is a stretch of consecutive rows and columns,
covers whole cache lines of every large array, so that none needs a transposed copy.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from crosswave.kernels.gemm.matrices import (
    BURST_BYTES,
    LINE_BYTES,
    SECTOR_BYTES,
    WIDEST_ACCESS,
    Matrix,
    Stride,
    Strides,
    merged,
)
from crosswave.kernels.layouts import covering
from crosswave.runtime import View
from crosswave.targets import Target

LEFT, RIGHT, RESULT = range(3)
"""Places among the arrays. The epilogue's other arrays follow."""

_NEGLIGIBLE = 64
"""An array whose traffic is this many times less than another's has no say in the order."""
_CACHED_RATIO = 16
"""On the CPU, nor has an operand this many times smaller than the result: wide tiles seldom read it again."""
_TYPICAL_TILE = 128


class Index(NamedTuple):
    length: int
    steps: tuple[int, ...]
    """Its stride in each array."""

    def split(self, inner: int) -> tuple["Index", "Index"]:
        outer = Index(self.length // inner, tuple(step * inner for step in self.steps))
        return outer, Index(inner, self.steps)


Group = list[Index]
"""Slowest first."""


def volume(group: Sequence[Index]) -> int:
    return math.prod(index.length for index in group)


def by_stride(group: Sequence[Index], *arrays: int) -> Group:
    """As the first of these arrays lies in memory, with the indices that it lacks outermost."""
    return sorted(group, key=lambda index: [-(abs(index.steps[array]) or math.inf) for array in arrays])


def _fused(group: Sequence[Index], array: int) -> Group:
    """In this array's order, with the neighbours that step as one in every array made one."""
    result: Group = []
    for inner in by_stride(group, array):
        if result and result[-1].steps == tuple(step * inner.length for step in inner.steps):
            inner = inner._replace(length=inner.length * result.pop().length)
        result.append(inner)
    return result


@dataclass(frozen=True)
class Contraction:
    arrays: tuple[View, ...]
    batch: Group
    rows: Group
    """What the right operand lacks."""
    columns: Group
    """What only the left one lacks."""
    depth: Group

    @classmethod
    def of(cls, a: View, b: View, others: Sequence[View]) -> "Contraction":
        """`others` have the result's shape, which the operands' shape extends by the axes that are summed."""
        arrays = (a, b, *others)
        rank = len(others[0].shape)
        groups: list[Group] = [[], [], [], []]
        batch, rows, columns, depth = groups
        for axis, length in enumerate(a.shape):
            index = Index(length, tuple(view.strides[axis] if axis < view.ndim else 0 for view in arrays))
            if length == 1:
                continue
            if axis >= rank:
                depth.append(index)
            elif index.steps[RIGHT] == 0:
                rows.append(index)
            else:
                (batch if index.steps[LEFT] else columns).append(index)
        return cls(arrays, *groups)._with_fewest_indices()

    def swapped(self) -> "Contraction":
        """The same, with the operands exchanged."""

        def swap(group: Group) -> Group:
            return [Index(length, (right, left, *rest)) for length, (left, right, *rest) in group]

        a, b, *others = self.arrays
        return Contraction((b, a, *others), *map(swap, (self.batch, self.columns, self.rows, self.depth)))

    def side(self, operand: int) -> Group:
        """The indices of the result that this operand alone has."""
        return self.rows if operand == LEFT else self.columns

    def in_panels(self, operand: int, length: int) -> Iterator["Contraction"]:
        """Cut along the slowest index of the operand's side, into parts of at most this length."""
        slowest, *rest = self.side(operand)
        for start in range(0, slowest.length, length):
            pairs = zip(self.arrays, slowest.steps, strict=True)
            arrays = tuple(view.restrided(view.shape, view.strides, start * step) for view, step in pairs)
            side = [slowest._replace(length=min(length, slowest.length - start)), *rest]
            rows, columns = (side, self.columns) if operand == LEFT else (self.rows, side)
            yield Contraction(arrays, self.batch, rows, columns, self.depth)._trimmed()

    def _trimmed(self) -> "Contraction":
        """With views that span only what the indices reach."""
        indices = (*self.batch, *self.rows, *self.columns, *self.depth)
        shape = tuple(index.length for index in indices)
        arrays = (
            view.restrided(shape, tuple(index.steps[array] for index in indices))
            for array, view in enumerate(self.arrays)
        )
        return replace(self, arrays=tuple(arrays))

    def reading(self, operand: int, view: View, axes: Group) -> "Contraction":
        """With another array for an operand. These are the indices of its axes."""
        # By identity, since two indices of a broadcast or overlapping array may be equal.
        strides = {id(index): stride for index, stride in zip(axes, view.strides, strict=True)}

        def moved(index: Index) -> Index:
            steps = list(index.steps)
            steps[operand] = strides.get(id(index), 0)
            return Index(index.length, tuple(steps))

        arrays = tuple(view if array == operand else each for array, each in enumerate(self.arrays))
        groups = (list(map(moved, group)) for group in (self.batch, self.rows, self.columns, self.depth))
        return Contraction(arrays, *groups)._with_fewest_indices()

    def _with_fewest_indices(self) -> "Contraction":
        batch, rows, columns = (_fused(group, RESULT) for group in (self.batch, self.rows, self.columns))
        return Contraction(self.arrays, batch, rows, columns, _fused(self.depth, LEFT))

    def nearest(self, array: int) -> Index | None:
        """The index along which an array's elements lie closest."""
        return next(reversed(self._moving(array)), None)

    def _moving(self, array: int) -> Group:
        indices = (*self.batch, *self.rows, *self.columns, *self.depth)
        return by_stride([each for each in indices if each.steps[array]], array)

    def matrix(self, array: int, batch: Group, first: Group, second: Group) -> Matrix:
        def strides(group: Group) -> Strides:
            return merged([Stride(index.length, index.steps[array]) for index in group])

        return Matrix(self.arrays[array], strides(batch), (strides(first), strides(second)))

    def ordered_for_tiles(self, target: Target) -> "Contraction":
        rows, columns = (self._side_order(operand, target) for operand in (LEFT, RIGHT))
        return Contraction(self.arrays, self.batch, rows, columns, self._depth_order(target))

    @property
    def _itemsize(self) -> int:
        return max(view.dtype.itemsize for view in self.arrays[:RESULT])

    def _traffic(self, array: int) -> int:
        """In elements for each of the batch: an operand is read again for each tile of the other."""
        rows, columns, depth = volume(self.rows), volume(self.columns), volume(self.depth)
        if array == RESULT:
            return rows * columns
        own, other = (rows, columns) if array == LEFT else (columns, rows)
        return own * depth * covering(other, _TYPICAL_TILE)

    def _line(self, array: int, group: Group) -> Index | None:
        """The group's fastest index among those that lead through an array's cache lines."""
        reach = 1
        for index in reversed(self._moving(array)):
            step = abs(index.steps[array])
            if reach > 1 and (step != reach or reach * self.arrays[array].dtype.itemsize >= LINE_BYTES):
                break
            if index in group:
                return index
            reach = step * index.length
        return None

    def _lines(self, group: Group, *arrays: int) -> dict[int, Index]:
        """For the arrays that have a say in the group's order, the busiest first."""
        busiest, other = sorted(arrays, key=self._traffic, reverse=True)
        has_a_say = _NEGLIGIBLE * self._traffic(other) > self._traffic(busiest)
        lines = {busiest: self._line(busiest, group), other: self.nearest(other) if has_a_say else None}
        return {array: index for array, index in lines.items() if index is not None and index in group}

    def _side_order(self, operand: int, target: Target) -> Group:
        """An order for the indices that an operand shares with the result.

        If the two run along different ones, the fastest digit is a short stretch of the busier one's line, and
        the next is the other's line. A tile is then a rectangle that both can move in whole sectors. Whichever
        has less to move is transposed on its way.
        """
        group = self.side(operand)
        if target.backend == "cpu" and volume(self.side(1 - operand)) >= _CACHED_RATIO * volume(self.depth):
            return by_stride(group, RESULT)
        lines = self._lines(group, RESULT, operand)
        if len(set(lines.values())) < 2:
            return by_stride(group, *lines, max((RESULT, operand), key=self._traffic))
        if target.backend == "cpu":
            return _interleaved(group, lines[RESULT], lines[operand], target.wave_size)
        (busiest, first), (_, second) = lines.items()
        size = self._itemsize * abs(first.steps[busiest])
        # A tile can be long where the other side is short.
        side = _TYPICAL_TILE * (2 if volume(self.side(1 - operand)) < _TYPICAL_TILE else 1)

        def traffic(lengths: tuple[int, ...]) -> float:
            own = math.prod(lengths[::2]) if lengths else first.length
            pieces = zip(lines, (own * size, (side / own if lengths else 1) * self._itemsize), strict=True)
            return sum(self._traffic(array) * _waste(piece, array == RESULT) for array, piece in pieces)

        # Without a stretch, the line stays whole and the other array is moved by single elements.
        choices: list[tuple[int, ...]] = [(each,) for each in (16, 8, 32, 4, 2) if first.length % each == 0]
        choices.append(())
        stretch, run = math.gcd(first.length, 8), math.gcd(second.length, 8)
        if stretch * size < WIDEST_ACCESS and min(stretch, run) > 1:
            # Vectors need powers of two, but an odd factor can follow them and fill the sectors.
            # That takes the first cache to gather them, which the widest copies bypass.
            choices += [(stretch, run, odd) for odd in (3, 5, 7) if first.length % odd == 0]
        return _interleaved(group, first, second, *min(choices, key=traffic))

    def _depth_order(self, target: Target) -> Group:
        """If the operands run along different indices, each gets the square root of a step's depth."""
        lines = self._lines(self.depth, LEFT, RIGHT)
        if len(set(lines.values())) < 2:
            return by_stride(self.depth, *lines, max((LEFT, RIGHT), key=self._traffic))
        if target.backend == "cpu":
            return _interleaved(self.depth, lines[LEFT], lines[RIGHT], target.wave_size)
        chunk, burst = {1: 8, 2: 8, 16: 2}.get(self._itemsize, 4), BURST_BYTES // self._itemsize
        # The next few steps use the rest of both operands' bursts, while they are still in the cache.
        return _interleaved(self.depth, lines[LEFT], lines[RIGHT], chunk, burst, burst // chunk)


def _waste(piece_bytes: float, is_stored: bool) -> float:
    """How many times longer it takes to move an array in such pieces. A store of part of a sector is worst."""
    return max(BURST_BYTES / piece_bytes, 1) * (3 if is_stored and piece_bytes < SECTOR_BYTES else 1)


def _interleaved(group: Group, first: Index, second: Index, *lengths: int) -> Group:
    """With the fastest digits cut from `first` and `second` in turn, as long as these where that divides them."""
    rest = [index for index in group if index is not first and index is not second]
    rest.sort(key=lambda index: -min(abs(step) or math.inf for step in index.steps[: RESULT + 1]))
    if not lengths or math.gcd(first.length, lengths[0]) == 1:
        return [*rest, second, first]
    outer, digits = [first, second], []
    for turn, length in enumerate(lengths):
        index = outer[turn % 2]
        outer[turn % 2], digit = index.split(math.gcd(index.length, length))
        digits.append(digit)
    return [*rest, *outer, *reversed(digits)]
