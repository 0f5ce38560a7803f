"""How a group walks along its rows. A launch has a group for each chunk of a row and each block of rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import crosswave.lang as cw
from crosswave.kernels.layouts import digits_of, load_run, store_run
from crosswave.kernels.reductions.tiles import Tile


class Column(NamedTuple):
    """Where one of a work-item's vectors lies along its row."""

    number: Any
    inside: Any


class Ends(NamedTuple):
    """For rows that do not start and end where vectors do. The vectors lie between two ends of a few elements."""

    lag: Any
    """The first end has `row * lag % width` elements."""
    elements: Any
    """In a whole row."""


@dataclass(frozen=True)
class Rows:
    """A problem's geometry, counted in vectors."""

    tile: Annotated[Tile, cw.constexpr]
    count: Any
    length: Any
    chunk: Any
    """The part of a row that one group walks."""
    row_divisors: tuple[cw.Divisor, ...]
    column_divisors: tuple[cw.Divisor, ...]
    repeats: Annotated[tuple[bool, ...], cw.constexpr]
    """For each input, whether a vector of it is one element over again."""
    unbroken: Annotated[int, cw.constexpr]
    """So many neighbours in a wave differ only along the last axis."""
    ends: Ends | None

    def row(self) -> Any:
        return cw.group_id(1) * self.tile.rows + self.tile.row()

    def has_row(self) -> Any:
        return self.tile.rows == 1 or self.row() < self.count

    def stretch(self, chunk: Any) -> tuple[Any, Any]:
        """Where a chunk begins and ends. The clamps tell the compiler the range of indices."""
        length = max(min(self._vectors(), self.length), 0)
        first = max(min(chunk * self.chunk, length), 0)
        return first, max(min(first + self.chunk, length), first)

    def starts(self, chunk: Any) -> Any:
        """Where each step in a chunk begins."""
        first, end = self.stretch(chunk)
        return (first,) if self.tile.whole else range(first, end, self.tile.step)

    def full_columns(self, start: Any) -> tuple[Column, ...]:
        """For a step that lies inside the row. NVIDIA has only seven masks, and so as few masked loads in flight."""
        return tuple(Column(start + offset, True) for offset in self.tile.offsets())

    def columns(self, start: Any, end: Any = None) -> tuple[Column, ...]:
        """This work-item's vectors in the step from `start`."""
        left = min(max((self._vectors() if end is None else end) - start, 0), self.tile.step)
        filled = self.tile.depth - 1 if self.tile.snug else 0
        offsets = enumerate(self.tile.offsets())
        return tuple(Column(start + offset, number < filled or offset < left) for number, offset in offsets)

    def position(self, column: Column) -> Any:
        """Where in its row a vector starts, in elements."""
        return self._head() + column.number * self.tile.breadth

    def loose_element(self) -> tuple["Rows", Column]:
        """This work-item's element of the row's ends, if it has one, in a geometry of single elements."""
        assert self.ends is not None
        lane = self.tile.lane()
        number = lane if lane < self._head() else lane + max(self._vectors(), 0) * self.tile.width
        singles = replace(self, tile=replace(self.tile, width=1), ends=None)
        return singles, Column(number, (number < self.ends.elements) & (cw.group_id(0) == 0))

    def _head(self) -> Any:
        return 0 if self.ends is None else self.row() * self.ends.lag % self.tile.width

    def _vectors(self) -> Any:
        return self.length if self.ends is None else (self.ends.elements - self._head()) // self.tile.width

    def load(self, inputs: tuple[Any, ...], columns: tuple[Column, ...]) -> tuple[Any, ...]:
        """For each of a step's vectors, and each place in it, an element of every input."""
        return tuple(self.load_at(inputs, column) for column in columns)

    def load_at(self, inputs: tuple[Any, ...], column: Column) -> tuple[Any, ...]:
        return self._load(inputs, self.repeats, column)

    def load_for_rows(self, row_inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """For each of this work-item's rows, an element of every input."""
        repeats = (not self.tile.across,) * len(row_inputs)
        return self._load(row_inputs, repeats, None)[: self.tile.height]

    def store(self, outputs: tuple[Any, ...], column: Column | None, results: tuple[Any, ...]) -> None:
        """`results` has, for each place in a vector, an element of every output."""
        if self._has(column):
            for number, array in enumerate(outputs):
                store_run(
                    array, self._index(column), tuple(each[number] for each in results), self.ends is not None
                )

    def _load(
        self, inputs: tuple[Any, ...], repeats: tuple[bool, ...], column: Column | None
    ) -> tuple[Any, ...]:
        index, width = self._index(column), self.tile.width
        runs = tuple(
            load_run(array, index, width, repeated, self._has(column), aligned=self.ends is not None)
            for array, repeated in zip(inputs, repeats, strict=True)
        )
        return tuple(tuple(run[place] for run in runs) for place in range(width))

    def _has(self, column: Column | None) -> Any:
        return self.has_row() if column is None else self.has_row() & column.inside

    def _index(self, column: Column | None) -> tuple[Any, ...]:
        """With no column, that of the row's start."""
        number = 0 if column is None else column.number
        parts = (self.row(), self.row_divisors), (number, self.column_divisors)
        (slow, slow_divisors), (fast, fast_divisors) = reversed(parts) if self.tile.across else parts
        # Neighbours can share one division, and their elements are then known to lie together.
        shares = self.unbroken > 1 and (self.tile.across or column is not None)
        lane = cw.lane_id() % self.unbroken if shares else 0
        *outer, last = digits_of(max(fast - lane, 0) if shares else fast, fast_divisors)
        head = 0 if column is None else self._head()
        return (*digits_of(slow, slow_divisors), *outer, head + (last + lane) * self.tile.width)
