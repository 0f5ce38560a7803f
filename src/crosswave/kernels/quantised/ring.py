"""The product with a token or two, on chips with asynchronous copies.

Decoding takes over half as long as reading, so the two must overlap throughout. A group has a multiprocessor to
itself, with the activations in shared memory. Its rows are cut into patches, which its waves take in turn. Each
wave copies its patches through a ring of its own, as they are stored, and waits for no other. In the end a thread
adds up each row's patches, always in the same order.
"""

import functools
import math
import operator
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.blocks import RUN, Codes
from crosswave.kernels.quantised.digits import PIECE, PIECE_BYTES, PIECE_RUNS, Digits, first_run
from crosswave.kernels.quantised.lanes import LANES, team_sums
from crosswave.kernels.quantised.patches import PATCH_RUNS, Patches, pitch, ring_of
from crosswave.kernels.quantised.results import Shape, finish
from crosswave.kernels.quantised.sums import Problem
from crosswave.kernels.quantised.weights import StagedRow, StoredWeights, Weights, row_alignment
from crosswave.launch import kernel
from crosswave.targets import Target

# Rows of a patch and waves, from best to worst. More rows share each read of the activations.
_SHAPES = ((4, 16), (2, 16), (2, 8), (1, 8))
_LONG_ROW_SHAPES = ((4, 16), (2, 20), (2, 16), (2, 10), (2, 8), (1, 8))
"""More is asked for at first, which keeps memory busy while so many activations are converted."""
_LONG_ROW_STEPS = 5
_TWO_TOKEN_SHAPES = ((4, 12), (4, 8), (2, 8))
_STAGES = 2
_MOST_RING_BYTES = 108 << 10
"""For each token. More in flight only lengthens the queues, and so the last patches' wait."""
_LEAST_SUM_BYTES = 8 << 10
_SPARE_BYTES = 3 << 10
"""For the barriers and a codebook."""
_STARTING_PATCHES = 16
"""A group takes as long to start and to finish as to multiply this many."""
_MOST_SPARE_ROUNDS = 4


def _shapes(tokens: int, steps: int) -> tuple[tuple[int, int], ...]:
    if tokens > 1:
        return _TWO_TOKEN_SHAPES
    return _LONG_ROW_SHAPES if steps >= _LONG_ROW_STEPS else _SHAPES


@dataclass(frozen=True)
class RingSchedule:
    tokens: int
    rows: int
    teams: int
    """Each is a wave."""
    steps: int
    """How many patches lie along a row."""
    alignment: int
    """Of the rows."""
    bands: int
    """A band is the patches that share their rows. A group has room for the sums of this many."""

    @classmethod
    def fitting(cls, weights: StoredWeights, tokens: int, target: Target) -> "RingSchedule | None":
        """None unless the rows can be copied, and are long enough to keep half of a wave busy."""
        blocks, format, depth = weights.blocks, weights.format, weights.shape[2]
        alignment = math.gcd(row_alignment(blocks), blocks.shape[2])
        can_copy = blocks.alignment >= WIDEST_ACCESS and min(blocks.strides) >= 0 and blocks.strides[2] == 1
        is_in_pieces = format.block_values > PIECE or (alignment >= 4 and depth % PIECE == 0)
        if format.decode is None or not (can_copy and is_in_pieces) or 2 * depth < PATCH_RUNS * RUN:
            return None
        steps = covering(depth, PATCH_RUNS * RUN)
        for rows, waves in _shapes(tokens, steps):
            ring_bytes = _STAGES * rows * waves * pitch(format, alignment)
            used = ring_bytes + tokens * steps * LANES * PIECE_BYTES
            # The sums fill half of the memory, or else a group that starts early might join another.
            sum_bytes = max(target.shared_bytes // 2 - used, 0) + _LEAST_SUM_BYTES
            has_room = used + sum_bytes + _SPARE_BYTES <= target.shared_bytes
            if has_room and ring_bytes <= tokens * _MOST_RING_BYTES:
                return cls(tokens, rows, waves, steps, alignment, sum_bytes // (4 * tokens * rows * steps))
        return None

    def __str__(self) -> str:
        return f"{self.tokens} by {self.rows} rows at a time through each of {self.teams} rings"

    @property
    def threads(self) -> int:
        return self.teams * LANES

    def groups(self, shape: Shape, multiprocessors: int) -> tuple[int, ...]:
        """How many divide a matrix's rows, so that they nearly fill the chip some number of times."""
        batch, bands = shape[1], covering(shape[2], self.rows)

        def filling(rounds: int) -> int:
            return min(rounds * multiprocessors // batch, bands)

        def cost(rounds: int) -> int:
            return rounds * (covering(bands, filling(rounds)) * self.steps + _STARTING_PATCHES)

        least = covering(batch * covering(bands, self.bands), multiprocessors)
        return (filling(min(range(least, least + _MOST_SPARE_ROUNDS), key=cost)),)


def _own_piece(weights: Weights, line: Any, skew: Any, alignment: int) -> tuple[Codes, ...]:
    """A lane's part of a patch's row, divided where the scale changes."""
    format = weights.format
    if format.block_values <= PIECE:
        # Its blocks are read as words into registers, where a field's alignment costs nothing.
        size = format.elements(PIECE_RUNS)
        start, chunk = skew + cw.lane_id() * size, math.gcd(size, alignment)
        blocks = cw.private(size // 4, np.uint32)
        for first in cw.unroll(range(0, size, chunk)):
            loaded = cw.load_vector(line, start + first, chunk, aligned=True)
            cw.store_vector(blocks, first // 4, cw.bitcast(loaded, np.uint32))
        row, first = StagedRow(weights, blocks.view(np.uint8, size), 0, WIDEST_ACCESS), 0
    else:
        block, piece = divmod(cw.lane_id(), format.block_values // PIECE)
        start, first = skew + block * format.block_bytes, first_run(piece, format)
        row = StagedRow(weights, line, start, math.gcd(alignment, format.block_bytes))
    runs = tuple(row.run(each * format.run_spacing, 0, RUN, first) for each in range(PIECE_RUNS))
    starts = range(0, PIECE_RUNS, format.runs_alike)
    return tuple(functools.reduce(Codes.joined, runs[each : each + format.runs_alike]) for each in starts)


def _with_shared_codebook(weights: Weights) -> Weights:
    """Lanes look up different entries, which shared memory serves several times as fast as L1."""
    if weights.codebook is None:
        return weights
    codebook = cw.shared(weights.format.codebook_words, np.uint32)
    for place in range(cw.local_id(0), weights.format.codebook_words, cw.group_size(0)):
        codebook[place] = weights.codebook[place]
    return replace(weights, codebook=codebook)


def _products(patches: Patches, number: Any, lines: Any, x: tuple[Digits, ...], weights: Weights) -> Any:
    """This lane's, for each token and each row of a patch."""
    products = cw.private((len(x), len(lines)), np.float32)
    products.fill(0)
    piece = number % patches.steps * LANES + cw.lane_id()
    if piece * PIECE_RUNS < patches.runs:
        pieces = tuple(each.load(piece) for each in x)
        for place, line in enumerate(tuple(lines)):
            parts = _own_piece(weights, line, patches.span(number, place).skew, patches.alignment)
            for token, each in enumerate(pieces):
                products[token, place] = each.dot(parts)
    return tuple(cw.load_vector(products.view(np.float32, products.size), 0, products.size))


def _finish_rows(problem: Problem, patches: Patches, sums: Any, batch: Any, group: Any) -> None:
    """The axes of `sums` are the patches, the tokens and a patch's rows."""
    _, tokens, height = sums.shape
    for token in cw.unroll(range(tokens)):
        best = np.uint64(0)
        for later in range(cw.local_id(0), patches.count // patches.steps * height, cw.group_size(0)):
            band, place = divmod(later, height)
            row = patches.row(band, place)
            parts = (sums[band * patches.steps + step, token, place] for step in range(patches.steps))
            total = functools.reduce(operator.add, parts)
            if problem.ranking is None:
                finish(problem.epilogue, cw.vector(total), token, batch, row)
            elif row < problem.rows and token < len(problem.x.values):
                best = max(best, problem.ranking.key(total, token, batch, row))
        if problem.ranking is not None:
            problem.finish_best(best, token, batch, group * (cw.group_size(0) // LANES) + cw.wave_id())


@kernel
def ring_product(
    problem: Problem, groups: cw.Divisor, schedule: Annotated[RingSchedule, cw.constexpr]
) -> None:
    cw.occupancy(1)
    (batch, group), wave = divmod(cw.group_id(0), groups), np.uint32(cw.wave_id())
    # The groups take bands in turn, so that together they read the weights in order.
    first_row, stride = np.uint32(group) * schedule.rows, np.uint32(groups.value) * schedule.rows
    later_bands = (problem.rows - 1) // schedule.rows - group
    count = np.uint32(np.uint32(later_bands) // groups + 1) * schedule.steps
    layout = schedule.rows, schedule.steps, schedule.alignment
    patches = Patches(problem.weights, batch, problem.runs, first_row, stride, count, *layout)
    ring = ring_of(patches, schedule.teams, _STAGES)
    # Which expert is selected is not known until the kernel ahead has ended.
    ring.begin(patches if problem.selection is None else None, wave)
    matrix, runs = problem.matrix(0, batch)
    patches = replace(patches, matrix=matrix, runs=runs)

    # The activations are asked for first, or they would queue behind the weights.
    x = tuple(Digits.shared(schedule.steps * LANES) for _ in range(schedule.tokens))
    loaded = tuple(digits.load_shares(problem, token, batch) for token, digits in enumerate(x))
    for slot in cw.unroll(range(_STAGES)):
        ring.fetch(slot, patches, wave + slot * schedule.teams)
    for digits, elements in zip(x, loaded, strict=True):
        digits.store_shares(elements)
    weights = _with_shared_codebook(problem.weights)
    cw.barrier(shared_only=True)

    results = schedule.tokens * schedule.rows
    sums = cw.shared((schedule.bands * schedule.steps, results), np.float32)
    number, turn = wave, np.uint32(0)
    while number < count:
        lap, slot = divmod(turn, _STAGES)
        products = _products(patches, number, ring.fetched(slot, lap), x, weights)
        cw.wave_barrier()
        ring.fetch(slot, patches, number + _STAGES * schedule.teams)
        sums[number, cw.lane_id() % results] = team_sums(products, LANES)
        number, turn = number + schedule.teams, turn + 1
    cw.barrier(shared_only=True)
    by_token = sums.view(np.float32, (sums.shape[0], schedule.tokens, schedule.rows))
    _finish_rows(problem, patches, by_token, batch, group)
