"""The main loop that rounds no weight: matrix cores multiply the codes, and the scales apply to their sums.

Codes are exact in float16. So are activations, once a token's step is scaled by a power of two: float32 ones as
two terms, which between them have 22 bits. A lane takes four neighbouring values of each run. That is not the
instruction's order, but it is the same on both sides.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.hopper.tiling import STAGES, STEP, STEP_RUNS, Tile, TileSchedule
from crosswave.kernels.quantised.lanes import LANES, team_sums
from crosswave.kernels.quantised.scaling import normalised
from crosswave.kernels.quantised.sums import Problem
from crosswave.launch import kernel
from crosswave.targets import Mode

_WAVE_ROWS = 32
"""Two fragments share each read of the activations, of which shared memory could not serve more."""
_WIDTH = 4
_QUAD = RUN // _WIDTH
_TOKEN_LANES = 16
"""This many convert a step of one token."""
_SHARES = STEP // (_TOKEN_LANES * _WIDTH)
_HALF_BITS = 15


def _term_count(dtype: DType) -> int:
    return dtype.itemsize // 2


def _token_halves(dtype: DType) -> int:
    """The padding puts the tokens that one access reads in different banks."""
    return (STEP + RUN) * _term_count(dtype)


def _buffer_bytes(tokens: int, dtype: DType) -> int:
    return tokens * (2 * _token_halves(dtype) + 4 * (STEP_RUNS + 1))


def loop_bytes(tokens: int, dtype: DType) -> int:
    return covering(2 * _buffer_bytes(tokens, dtype), BANK_ROW_BYTES) * BANK_ROW_BYTES


@dataclass(frozen=True)
class _Terms:
    """A step's activations, in shared memory."""

    halves: Any
    """For each token, run and lane of a quad, four values of each term."""
    sums: Any
    """For each run, the tokens' sums over all runs that have its scale."""
    units: Any
    count: int

    @classmethod
    def of(cls, tile: Tile, step: Any) -> "_Terms":
        tokens, dtype = tile.schedule.tokens, tile.problem.x.values.dtype
        memory = tile.memory.view(np.uint8, (2, _buffer_bytes(tokens, dtype)))[step % 2]
        halves = memory.view(np.float16, (tokens, _token_halves(dtype)))
        floats = memory[2 * halves.size :].view(np.float32, (STEP_RUNS + 1, tokens))
        return cls(halves, floats[:STEP_RUNS], floats[STEP_RUNS], _term_count(dtype))

    def store(self, token: Any, elements: Any, runs_alike: int) -> None:
        member = cw.lane_id() % _TOKEN_LANES
        scaled, unit = normalised(elements, _TOKEN_LANES, _HALF_BITS)
        shares = tuple(scaled[_WIDTH * each : _WIDTH * (each + 1)] for each in range(_SHARES))
        for number, share in enumerate(shares):
            terms = share.astype(np.float16)
            if self.count == 2:
                terms = cw.vector((share - terms.astype(np.float32)).astype(np.float16), terms)
            cw.store_vector(self.halves[token], (number * _TOKEN_LANES + member) * len(terms), terms)
        total = team_sums(tuple((each[0] + each[1]) + (each[2] + each[3]) for each in shares), _QUAD)
        if runs_alike == 2:
            total += cw.shuffle(total, cw.lane_id() ^ _QUAD)
        self.sums[member % _QUAD * (_TOKEN_LANES // _QUAD) + member // _QUAD, token] = total
        self.units[token] = unit

    def load(self, token: Any, run: int) -> tuple[Any, ...]:
        """A right operand for each term, from the least."""
        length = self.count * _WIDTH
        terms = cw.load_vector(self.halves[token], (run * _QUAD + cw.lane_id() % _QUAD) * length, length)
        return tuple(terms[first : first + _WIDTH] for first in range(0, length, _WIDTH))


def _own_tokens(schedule: TileSchedule) -> tuple[Any, ...]:
    """Those that this thread helps to convert."""
    firsts = range(0, schedule.tokens, schedule.threads // _TOKEN_LANES)
    return tuple(first + cw.local_id(0) // _TOKEN_LANES for first in firsts)


def _load_activations(tile: Tile, step: Any) -> tuple[Any, ...]:
    """Past the end of a row, where the weights are zeros, its last values are repeated."""
    x = tile.problem.x
    first, last = tile.depth(step) + cw.lane_id() % _TOKEN_LANES * _WIDTH, max(x.values.shape[2] - _WIDTH, 0)
    places = tuple(min(first + later, last) for later in range(0, STEP, STEP // _SHARES))
    return tuple(
        cw.vector(*(x.load(tile.token + token, tile.batch, place, _WIDTH) for place in places))
        for token in _own_tokens(tile.schedule)
    )


def _store_activations(tile: Tile, step: Any, loaded: tuple[Any, ...]) -> None:
    for token, elements in zip(_own_tokens(tile.schedule), loaded, strict=True):
        _Terms.of(tile, step).store(token, elements, tile.problem.weights.format.runs_alike)


def _by_row(own: Any) -> tuple[Any, ...]:
    """For each fragment, the factors of its slots, given that each lane of a quad has one row's."""
    first = cw.lane_id() // _QUAD * _QUAD
    rows = tuple(cw.shuffle(own, first + each) for each in range(_QUAD))
    return tuple(
        cw.vector(upper, upper, lower, lower) for upper, lower in zip(rows[::2], rows[1::2], strict=True)
    )


def _by_token(factors: Any, fragment: int) -> Any:
    """The factors of a fragment's slots, from those of all the tokens."""
    pair = cw.load_vector(factors, (fragment * _QUAD + cw.lane_id() % _QUAD) * 2, 2)
    return cw.vector(pair, pair)


def _add_runs(totals: Any, lines: Sequence[Any], own_line: Any, x: _Terms, runs: range) -> None:
    """Runs that share a scale. A quad has four `lines`, two in each fragment, and each lane decodes one's scale."""
    unit = cw.matrix_unit(np.float16)
    quad, member = divmod(cw.lane_id(), _QUAD)
    halves = tuple(tuple(line.run(run, member * _WIDTH, _WIDTH).halves() for run in runs) for line in lines)
    own = own_line.run(runs[0], 0, _WIDTH)
    scales, minimums = _by_row(own.half_scale), None if own.minimum is None else _by_row(own.minimum)
    for across in cw.unroll(range(totals.shape[1])):
        terms = tuple(x.load(across * unit.n + quad, run) for run in runs)
        for down in cw.unroll(range(totals.shape[0])):
            dots = unit.zeros()
            for term in cw.unroll(range(x.count)):
                for upper, lower, right in zip(halves[2 * down], halves[2 * down + 1], terms, strict=True):
                    left = cw.vector(upper[:2], lower[:2], upper[2:], lower[2:])
                    dots = unit.multiply(left, right[term], dots)
            totals[down, across] += scales[down] * dots
            if minimums is not None:
                totals[down, across] -= minimums[down] * _by_token(x.sums[runs[0]], across)


@kernel
def exact_product(
    problem: Problem,
    blocks: Any,
    row_tiles: cw.Divisor,
    token_tiles: cw.Divisor,
    schedule: Annotated[TileSchedule, cw.constexpr],
) -> None:
    own_bytes = loop_bytes(schedule.tokens, problem.x.values.dtype)
    tile = Tile.own(problem, blocks, (row_tiles, token_tiles), schedule, own_bytes)
    unit, alike = cw.matrix_unit(np.float16), problem.weights.format.runs_alike
    shape = _WAVE_ROWS // unit.m, schedule.tokens // unit.n
    totals, recent = (cw.private(shape, np.float32, width=unit.instruction.c.slot_count) for _ in range(2))
    totals.fill(0)
    quad, member = divmod(cw.lane_id(), _QUAD)
    rows = tuple(cw.wave_id() * _WAVE_ROWS + each * (unit.m // 2) + quad for each in (*range(_QUAD), member))

    cw.barrier(shared_only=True)
    loaded = _load_activations(tile, 0)
    for step in cw.unroll(range(STAGES - 1)):
        tile.fetch(step)
    for step in range(tile.steps):
        _store_activations(tile, step, loaded)
        cw.barrier(shared_only=True)
        loaded = _load_activations(tile, step + 1)
        tile.fetch(step + STAGES - 1)
        (*lines, own_line), x = tile.fetched(step, rows), _Terms.of(tile, step)
        recent.fill(0)
        for first in cw.unroll(range(0, STEP_RUNS, alike)):
            _add_runs(recent, lines, own_line, x, range(first, first + alike))
        for across in cw.unroll(range(shape[1])):
            for down in cw.unroll(range(shape[0])):
                totals[down, across] += recent[down, across] * _by_token(x.units, across)

    fragments = Mode(shape[1], column=unit.n), Mode(shape[0], row=unit.m)
    layout = unit.instruction.c.extended((Mode(schedule.threads // LANES, row=_WAVE_ROWS),), fragments)
    tile.finish(totals.view(np.float32, layout.slot_count), layout)
