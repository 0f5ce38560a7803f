"""How attention is divided between groups.

The heads that share a head of keys are packed into the rows of one matrix, query by query, so each key is read
once for all of them. A group takes a tile of those rows, and one part of the keys if they are split.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.attention.keys import Span, Timeline
from crosswave.kernels.attention.softmax import Results, Row


@dataclass(frozen=True)
class Work:
    """A launch's groups have the axes sequence, head of keys, split and tile."""

    queries: Annotated[Any, cw.readonly]
    sources: tuple[Any, ...]
    timeline: Timeline
    results: Results
    scale: Any
    sharers: Any
    """How many heads of queries share each head of keys."""
    pitch: cw.Divisor
    """The rows for each query. More than `sharers` where no tile may hold two queries."""
    key_size: Annotated[int, cw.constexpr]
    value_size: Annotated[int, cw.constexpr]

    def own_tile(self, rows: int) -> "Tile":
        # Later queries see more keys, so they start first.
        number = cw.num_groups(3) - 1 - cw.group_id(3)
        return self.tile_at(cw.group_id(0), cw.group_id(1), cw.group_id(2), cw.num_groups(2), number, rows)

    def tile_at(self, sequence: Any, head: Any, split: Any, splits: Any, number: Any, rows: int) -> "Tile":
        first_row, count = number * rows, self.queries.shape[1]
        first, last = np.int32(first_row // self.pitch), (first_row + rows - 1) // self.pitch
        moment = self.timeline.open(sequence, count, *self.sources[0].keys.shape[:2])
        runs = tuple(source.open(moment, sequence, head, first) for source in self.sources)
        return Tile(
            self, runs, sequence, head, first_row, first, np.int32(min(last, count - 1)), split, splits
        )


@dataclass(frozen=True)
class Tile:
    work: Work
    runs: tuple[Any, ...]
    sequence: Any
    head: Any
    """Of keys."""
    first_row: Any
    first_query: Any
    last_query: Any
    split: Any
    splits: Any

    def row(self, number: Any) -> Row:
        """A row that does not exist takes the place of one that does, so that it can still be read."""
        query, sharer = divmod(self.first_row + number, self.work.pitch)
        sharers = self.work.sharers
        exists = (query <= self.last_query) & (sharer < sharers)
        head = self.head * sharers + min(sharer, sharers - 1)
        return Row(self.sequence, max(np.int32(min(query, self.last_query)), 0), max(head, 0), exists)

    def read_query(self, row: Row, column: Any, width: int) -> Any:
        place = row.sequence, row.query, row.head, column
        return cw.load_vector(self.work.queries, place, width, column < self.work.key_size, aligned=True)

    def needed(self, run: Any, step: int) -> Span:
        """This group's part of the entries that any of its rows sees."""
        whole = Span(run.span(self.first_query).low, run.span(self.last_query).high)
        if self.work.results.logs is None:
            return whole
        return whole.part(self.split, self.splits, step)

    def unmasked(self, run: Any) -> Span:
        """The entries that all of its rows see."""
        return Span(run.span(self.last_query).low, run.span(self.first_query).high)
