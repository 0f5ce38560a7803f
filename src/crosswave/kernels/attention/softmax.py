"""The softmax that is kept up to date as keys go by, and the rows that it ends in.

Scores are kept as they come from the product. `scale` takes them to powers of two, inside the exponential's
own multiply-add.
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.lang.math import fast
from crosswave.launch import kernel
from crosswave.targets import Target

UNSEEN = np.float32(-np.inf)
"""The score of a key that is masked."""
# Finite, so that a row which has seen no key yet subtracts no infinity from another.
_FIRST_PEAK = np.float32(-1e30)
_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Softmax:
    """One lane's rows. Each is shared with the lanes whose numbers differ from its own in the bits `peers`."""

    peaks: Any
    sums: Any
    """Of this lane's weights alone, until the end."""
    scale: Any
    peers: tuple[int, ...]

    @classmethod
    def start(cls, rows: int, scale: Any, peers: tuple[int, ...]) -> "Softmax":
        peaks, sums = cw.private(rows, np.float32), cw.private(rows, np.float32)
        peaks.fill(_FIRST_PEAK)
        sums.fill(0)
        return cls(peaks, sums, scale, peers)

    def advance(self, row: int, scores: tuple[Any, ...]) -> tuple[tuple[Any, ...], Any]:
        """The weights of these scores, and the factor by which all earlier weights shrink."""
        factor = self.raise_peak(row, scores)
        shift = self.shift(row)
        weights = tuple(fast.exp2(cw.fma(score, self.scale, -shift)) for score in scores)
        self.sums[row] = self.sums[row] * factor + in_chains(np.add, weights)
        return weights, factor

    def raise_peak(self, row: int, scores: tuple[Any, ...]) -> Any:
        """Gives the factor by which all earlier weights shrink."""
        earlier = self.shift(row)
        self.peaks[row] = np.fmax(self.across_lanes(in_chains(np.fmax, scores), np.fmax), self.peaks[row])
        return fast.exp2(earlier - self.shift(row))

    def shift(self, row: int) -> Any:
        """The power of two by which the row's weights are all divided."""
        return cw.rounded_multiply(self.peaks[row], self.scale)

    def finish(self, row: int) -> tuple[Any, Any]:
        """The sum of the row's weights, and their shift."""
        return self.across_lanes(self.sums[row], np.add), self.shift(row)

    def across_lanes(self, value: Any, combine: Any) -> Any:
        for bit in self.peers:
            value = combine(value, cw.shuffle(value, cw.lane_id() ^ bit))
        return value


def in_chains(combine: Any, items: tuple[Any, ...]) -> Any:
    """In four chains, since each step of one would wait for the step before."""
    chains = tuple(functools.reduce(combine, items[first::4]) for first in range(min(len(items), 4)))
    return functools.reduce(combine, chains)


class Row(NamedTuple):
    """One query of one head."""

    sequence: Any
    query: Any
    head: Any
    exists: Any


@dataclass(frozen=True)
class Results:
    out: Any
    """Its axes are sequence, query, head, split and column."""
    sinks: Annotated[Any, cw.readonly]
    logs: Any
    """Where the keys are split, the base-2 logarithm of each part's sum of weights. Otherwise None."""

    def settle(self, row: Row, split: Any, total: Any, shift: Any, leads: Any) -> Any:
        """The factor that normalises a row. Exactly one of the lanes that hold it `leads`."""
        if self.logs is not None and row.exists & leads:
            self.logs[row.sequence, row.query, row.head, split] = shift + fast.log2(total)
        if self.sinks is not None:
            total += fast.exp2(np.float32(self.sinks[row.head]) * _LOG2_E - shift)
        return 1 / total if total != 0 else np.float32(0)

    def store(self, row: Row, split: Any, column: Any, elements: Any, size: int) -> None:
        place = row.sequence, row.query, row.head, split, column
        cw.store_vector(self.out, place, elements, row.exists & (column < size), aligned=True)


def merge_batch(target: Target) -> int:
    """How many parts a work-item loads at once, since a GPU would otherwise wait for each in turn."""
    return 2 if target.backend == "cpu" else 16


@kernel
def merge_splits(
    results: Results,
    parts: Annotated[Any, cw.readonly],
    logs: Annotated[Any, cw.readonly],
    team: Annotated[int, cw.constexpr],
) -> None:
    """Each part is the attention over its own keys, so the whole is their mean, weighted by their sums.

    A `team` of neighbouring lanes shares out the parts of one column.
    """
    sequence, query, head = (cw.global_id(axis) for axis in range(3))
    column, member = divmod(cw.global_id(3), team)
    parts, logs = parts[sequence, query, head], logs[sequence, query, head]
    batch, count = merge_batch(cw.target()), len(logs)
    peers = tuple(1 << level for level in range(team.bit_length() - 1))
    softmax, mixed = Softmax.start(1, np.float32(1), peers), np.float32(0)
    for first in range(0, count, team * batch):
        wanted = tuple(first + each * team + member for each in range(batch))
        scores = tuple(np.where(split < count, logs[min(split, count - 1)], UNSEEN) for split in wanted)
        values = tuple(parts[min(split, count - 1), column] for split in wanted)
        weights, factor = softmax.advance(0, scores)
        shares = tuple(weight * value for weight, value in zip(weights, values, strict=True))
        mixed = mixed * factor + in_chains(np.add, shares)
    mixed = softmax.across_lanes(mixed, np.add)
    factor = results.settle(Row(sequence, query, head, True), 0, *softmax.finish(0), False)
    if member == 0:
        results.out[sequence, query, head, 0, column] = mixed * factor
