"""Finds an arrangement of a tile in shared memory under which no access has a bank conflict.

Layouts and tiles are made of powers of two, so an address is linear in the bits of a lane's number, with exclusive
or as addition. Two lanes that are served together conflict if the difference of their addresses lies wholly above
the bits that choose a bank. The cure is to add those upper bits into the lower ones, and the search is for how.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

from crosswave.targets import Banks, Layout

CHUNK_BYTES = 16
"""The widest access, which a permutation keeps whole."""
_WORD_BYTES = 4
_STORED_ROW_BYTES = 128
_BEAM = 8


@dataclass(frozen=True)
class Permutation:
    """Of a tile's chunks. It is its own inverse."""

    terms: tuple[tuple[int, int], ...] = ()
    """Each is a distance to shift an address down, and the bits of the result that are added to it."""
    moved: int = 0
    """The bits of an address that may change."""

    def apply(self, offset: Any, itemsize: int = 1) -> Any:
        result = offset
        for shift, mask in self.terms:
            result ^= offset >> shift & mask // itemsize
        return result


class Access(NamedTuple):
    """One instruction's use of a tile."""

    lanes: Layout
    """Where each lane starts."""
    size: int
    """In bytes, for each lane."""
    is_store: bool = False

    def row_bytes(self, banks: Banks) -> int:
        return _STORED_ROW_BYTES if self.is_store or self.size < _WORD_BYTES else banks.row_bytes

    def peers(self, banks: Banks) -> tuple[int, ...]:
        """Lanes are served together if their numbers differ by an exclusive or of these."""
        if self.size == CHUNK_BYTES and not self.is_store:
            return banks.wide_lanes
        count = self.row_bytes(banks) // max(self.size, _WORD_BYTES)
        return tuple(1 << bit for bit in range(count.bit_length() - 1))


class Phase(NamedTuple):
    """The addresses that are served together."""

    steps: tuple[int, ...]
    """They differ by an exclusive or of these."""
    size: int
    row_bytes: int

    def differences(self) -> set[int]:
        """Lanes that want one word share it."""
        found = {0}
        for step in self.steps:
            found |= {each ^ (step & -max(self.size, _WORD_BYTES)) for each in found}
        return found - {0}


def _extended(permutation: Permutation, bit: int, key: int) -> Permutation:
    """One that also adds `key` to the addresses that have this bit."""
    masks = dict(permutation.terms)
    for target in range(key.bit_length()):
        if key >> target & 1:
            masks[bit - target] = masks.get(bit - target, 0) | 1 << target
    return Permutation(tuple(sorted(masks.items())), permutation.moved | key)


@functools.cache
def find_permutation(phases: tuple[Phase, ...]) -> Permutation:
    """Settles one upper bit at a time, and keeps the few best choices so far. Each term costs instructions."""
    pairs = [(difference, phase.row_bytes) for phase in phases for difference in phase.differences()]
    row_bytes = max(phase.row_bytes for phase in phases)
    used = functools.reduce(operator.or_, (difference for difference, _ in pairs), 0)
    best = [(0, Permutation())]
    for bit in range(row_bytes.bit_length() - 1, used.bit_length()):
        if not used >> bit & 1:
            continue
        settled = [pair for pair in pairs if pair[0] >> bit == 1]
        choices = []
        for conflicts, permutation in best:
            for key in range(0, row_bytes, CHUNK_BYTES):
                choice = _extended(permutation, bit, key)
                added = sum(choice.apply(difference) % row == 0 for difference, row in settled)
                choices.append((conflicts + added, choice))
        best = sorted(choices, key=lambda choice: (choice[0], len(choice[1].terms)))[:_BEAM]
    return best[0][1]
