"""Runs one contender on the simulator, checks its results, and adds up its counts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

import crosswave as cw
from crosswave.cli.bench.counts.binaries import Binary
from crosswave.cli.bench.counts.cases import Case
from crosswave.errors import Error
from crosswave.runtime import Device

_Run = Callable[[int, list[cw.Array], Sequence[np.ndarray]], tuple[Sequence[cw.Array], int]]
"""From a length, the inputs and the expected results, to the results and the registers that are spilled."""


@dataclass(frozen=True)
class Counts:
    other_instructions: int
    """All but the matrix instructions, waits included, once for each wave."""
    global_transactions: int
    lds_bank_conflicts: int
    matrix_flops: int
    """As executed, with any padding."""

    def __sub__(self, other: "Counts") -> "Counts":
        return Counts(*(getattr(self, name) - getattr(other, name) for name in vars(self)))


@dataclass(frozen=True)
class Tally:
    whole: Counts
    loop: Counts | None
    """What doubling the depth or the keys adds. None for work with no loop."""
    spills: int
    correct: bool


@lru_cache(maxsize=2)
def _data(case: Case, length: int) -> tuple[Sequence[np.ndarray], Sequence[np.ndarray]]:
    inputs = case.inputs(length)
    return inputs, case.expected(*(each.astype(np.float64) for each in inputs))


def _tally(case: Case, device: Device, run: _Run) -> Tally:
    counts, spills, correct = [], 0, True
    for length in case.lengths:
        inputs, expected = _data(case, length)
        arrays = [cw.array(each, device=device) for each in inputs]
        with device.count() as launches:
            results, spilled = run(length, arrays, expected)
            cw.synchronize(device)
        counts.append(
            Counts(
                sum(sum(each.instructions.values()) - each.instructions["matrix"] for each in launches),
                sum(each.global_transactions for each in launches),
                sum(each.lds_bank_conflicts for each in launches),
                sum(each.matrix_flops for each in launches),
            )
        )
        spills = max(spills, spilled)
        correct &= case.error([each.numpy() for each in results], expected) <= 1
    return Tally(counts[0], counts[1] - counts[0] if len(counts) > 1 else None, spills, correct)


@contextmanager
def _one_multiprocessor(device: Device) -> Iterator[None]:
    """A problem small enough to simulate then gets the binary that a large one gets on the whole chip."""
    whole, device.multiprocessors = device.multiprocessors, 1
    try:
        yield
    finally:
        device.multiprocessors = whole


def count_ours(case: Case, device: Device) -> Tally:
    function = cw.jit(case.ours)

    def run(
        length: int, arrays: list[cw.Array], expected: Sequence[np.ndarray]
    ) -> tuple[Sequence[cw.Array], int]:
        launches = function.plan(*arrays).launches
        return function(*arrays), sum(each.program.resources.spills or 0 for each in launches)

    with _one_multiprocessor(device):
        return _tally(case, device, run)


def count_peer(case: Case, device: Device, compile: Callable[[int], Binary]) -> Tally:
    def run(
        length: int, arrays: list[cw.Array], expected: Sequence[np.ndarray]
    ) -> tuple[Sequence[cw.Array], int]:
        binary = compile(length)
        if binary.spills:
            raise Error(f"it spills {binary.spills} registers")
        if binary.shared_bytes > device.target.shared_bytes:
            raise Error(f"it needs {binary.shared_bytes} bytes of LDS")
        # IREE puts its results, which are of one size, in one buffer, and takes that buffer once for each.
        packed = cw.array(np.full((len(expected), expected[0].size), np.nan, case.dtype), device=device)
        binary.launch([*arrays, *[packed] * len(expected)])
        return [row.reshape(each.shape) for row, each in zip(packed, expected, strict=True)], 0

    return _tally(case, device, run)
