"""Chooses an attention kernel, its tiles, and how many ways to split the keys."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import FLOAT32, DType
from crosswave.kernels.attention.fragments import BLOCK
from crosswave.kernels.attention.mfma_wmma import Order, PrefillSchedule, prefill_attention
from crosswave.kernels.attention.plain import PlainSchedule, plain_attention
from crosswave.kernels.attention.problem import Attention
from crosswave.kernels.attention.softmax import Results, merge_batch, merge_splits
from crosswave.kernels.attention.tiled import TiledSchedule, tiled_attention
from crosswave.kernels.attention.wgmma import PANEL, Tour, WarpgroupSchedule, wgmma_attention
from crosswave.kernels.attention.work import Work
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES
from crosswave.kernels.layouts import covering, power_of_two_covering, takes_vectors
from crosswave.launch import TensorMap, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target

Allocate = Callable[[tuple[int, ...], DType], View]
_Schedule = PrefillSchedule | TiledSchedule | PlainSchedule

_GRAIN = 8
"""No vector is longer than this."""
_NARROWEST_SLICE, _WIDEST_SLICE = 64, 128
_MOST_WAVES = 8
_FEWEST_WGMMA_QUERIES = 96
_LARGEST_WGMMA_HEAD = 256
_MOST_SPLITS = 128
_BYTES_TO_SATURATE = 128 * 1024
"""Of tiles, on one multiprocessor."""
_PREFILL_RESULTS, _PREFILL_SCORES = 64, 32
"""For each lane."""
_SHORT_PREFILL = 128
"""The rows of the smaller of its two tiles."""


class _Limits(NamedTuple):
    """What one lane's registers allow."""

    keys: int
    bytes_in_flight: int
    columns_for_two_blocks: int


_LIMITS = {"mfma": _Limits(64, 128, 128), "wmma": _Limits(32, 64, 0), "mma.sync": _Limits(64, 256, 64)}


def plan_attention(
    problem: Attention, target: Target, multiprocessors: int, allocate: Allocate
) -> list[Launch]:
    if (warpgroups := _warpgroup_schedule(problem, target)) is not None:
        return _plan_warpgroups(problem, warpgroups, target, multiprocessors)
    schedule = (
        _prefill_schedule(problem, target, multiprocessors)
        or _tiled_schedule(problem, target)
        or _plain_schedule(problem, target)
    )
    splits = _splits(problem, schedule, target, multiprocessors)
    return _plan_tiles(problem, schedule, splits, target, allocate)


def _takes_vectors(problem: Attention) -> bool:
    return all(view.shape[3] % _GRAIN == 0 and takes_vectors(view) for view in problem.inputs)


def _is_addressable(view: View) -> bool:
    steps = (stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1)
    return view.size > 0 and all(step > 0 for step in steps)


def _warpgroup_schedule(problem: Attention, target: Target) -> WarpgroupSchedule | None:
    """For long runs of queries, whose keys the copy engine can address."""
    if "warpgroup_matrix" not in target.features or problem.dtype.itemsize != 2:
        return None
    if problem.is_ring or problem.extra_keys is not None or problem.queries.shape[1] < _FEWEST_WGMMA_QUERIES:
        return None
    if not (_takes_vectors(problem) and all(map(_is_addressable, problem.inputs))):
        return None
    key_width, value_width = (covering(size, PANEL) * PANEL for size in problem.sizes)
    # Beside longer results, registers hold only half the scores.
    for keys in (128, 64) if value_width <= 128 else (64,):
        schedule = WarpgroupSchedule(problem.dtype, key_width, value_width, keys)
        if max(problem.sizes) <= _LARGEST_WGMMA_HEAD and schedule.shared_bytes <= target.shared_bytes:
            return schedule
    return None


def _plan_warpgroups(
    problem: Attention, schedule: WarpgroupSchedule, target: Target, multiprocessors: int
) -> list[Launch]:
    batch, queries, heads, _ = problem.queries.shape
    tiles = covering(queries, schedule.rows)
    bundles = covering(tiles, 2) if problem.is_causal and batch * heads * tiles > multiprocessors else tiles
    count = batch * heads * bundles
    tour = Tour(
        problem.timeline,
        np.int32(queries),
        tuple(map(np.int32, problem.keys.shape[:2])),
        cw.Divisor.of(heads),
        cw.Divisor.of(problem.sharers),
        np.int32(tiles),
        cw.Divisor.of(bundles),
        np.int32(count),
    )
    maps = tuple(
        TensorMap(view.transpose((0, 2, 1, 3)), (1, 1, lines, PANEL), BANK_ROW_BYTES)
        for view, lines in zip(problem.inputs, (schedule.rows, schedule.keys, schedule.keys), strict=True)
    )
    arguments = maps, problem.results, tour, problem.binary_scale, problem.sizes[1], schedule
    geometry: dict[str, Any] = {"groups": min(count, multiprocessors), "group": schedule.threads}
    return _noted(prepare_call(wgmma_attention, *arguments, target=target, **geometry).launches, schedule)


def _prefill_schedule(problem: Attention, target: Target, multiprocessors: int) -> PrefillSchedule | None:
    """For AMD's matrix cores. A taller tile reads the keys less often, but there must be enough to fill the chip."""
    dtype, instruction = problem.dtype, target.matrix_instruction(problem.dtype)
    if (
        instruction is None
        or target.backend != "amdgpu"
        or dtype.itemsize != 2
        or not _takes_vectors(problem)
    ):
        return None
    if problem.rows < _SHORT_PREFILL or max(problem.sizes) > _WIDEST_SLICE or problem.selected is not None:
        return None
    width = max(power_of_two_covering(max(problem.sizes)), _NARROWEST_SLICE)
    tiles = problem.queries.shape[0] * problem.keys.shape[2] * _tiles(problem, _SHORT_PREFILL)
    rows = _SHORT_PREFILL * (2 if tiles > multiprocessors and problem.rows > _SHORT_PREFILL else 1)
    # Blocks share the reads of LDS, so a wave takes as many as registers allow, while the group keeps four waves.
    blocks = min(_PREFILL_RESULTS * target.wave_size // (BLOCK * width), rows // (4 * BLOCK))
    keys = _PREFILL_SCORES * target.wave_size // (BLOCK * blocks)
    if instruction.a.slot_count == instruction.k:
        # RDNA3's operands take twice the registers, and each of fewer waves carries more of the next tile.
        blocks, keys = 1, 64 if width == _NARROWEST_SLICE else rows // 8
    return PrefillSchedule(
        instruction.family, dtype, width, rows // (blocks * BLOCK), blocks, keys, target.wave_size
    )


def _tiled_schedule(problem: Attention, target: Target) -> TiledSchedule | None:
    """The largest tile that the rows fill, and that registers and shared memory hold."""
    dtype, instruction = problem.dtype, target.matrix_instruction(problem.dtype)
    if instruction is None or not _takes_vectors(problem):
        return None
    family, width = instruction.family, max(power_of_two_covering(max(problem.sizes)), _NARROWEST_SLICE)
    wanted = power_of_two_covering(covering(problem.rows, BLOCK))
    # RDNA3's operands take twice the registers, which leaves a lone wave too few to carry a whole tile.
    is_cramped = instruction.a.slot_count == instruction.k and wanted == 1
    slices = max(width // (_NARROWEST_SLICE if is_cramped else _WIDEST_SLICE), 1)
    bands = min(wanted, 4, _MOST_WAVES // slices)
    # A second block halves the reads of shared memory, where there are registers for it.
    is_roomy = dtype.itemsize == 2 and width // slices <= _LIMITS[family].columns_for_two_blocks
    blocks = 2 if wanted > bands and is_roomy else 1
    schedule = TiledSchedule(
        family, dtype, width, slices, bands, blocks, _LIMITS[family].keys, target.wave_size
    )

    while schedule.keys > max(instruction.k, BLOCK):
        carried = schedule.keys * width * dtype.itemsize // schedule.threads
        if carried <= _LIMITS[family].bytes_in_flight and schedule.shared_bytes <= target.shared_bytes:
            break
        schedule = replace(schedule, keys=schedule.keys // 2)
    return schedule if schedule.shared_bytes <= target.shared_bytes else replace(schedule, buffers=1)


def _plain_schedule(problem: Attention, target: Target) -> PlainSchedule:
    lanes, size = target.wave_size, max(problem.sizes)
    held = covering(size, lanes)
    rows = min(problem.rows, 4 if held <= 8 else 2)
    in_vectors = target.backend != "cpu" and _takes_vectors(problem)
    run = min(power_of_two_covering(held), 4) if in_vectors else 1
    keys = min(lanes // power_of_two_covering(rows), 8, max(32 // power_of_two_covering(held), 2))
    return PlainSchedule(rows, keys, run, lanes)


def _pitch(problem: Attention, rows: int) -> int:
    return problem.sharers if problem.selected is None else covering(problem.sharers, rows) * rows


def _tiles(problem: Attention, rows: int) -> int:
    return covering(problem.queries.shape[1] * _pitch(problem, rows), rows)


def _splits(problem: Attention, schedule: _Schedule, target: Target, multiprocessors: int) -> int:
    """Enough to give every multiprocessor its fill of waves, while each has a few steps' worth of keys."""
    groups = problem.queries.shape[0] * problem.keys.shape[2] * _tiles(problem, schedule.rows)
    if target.backend == "cpu":
        room, fewest_keys = multiprocessors, 1024
    elif isinstance(schedule, PrefillSchedule):
        # A part's results for so many rows take as long to store and merge as hundreds of keys do to read.
        room, fewest_keys = multiprocessors, 1024
    elif isinstance(schedule, PlainSchedule):
        room, fewest_keys = 16 * multiprocessors, 8 * schedule.keys
    else:
        # Registers leave room for about as many waves as the largest group has.
        by_registers = _MOST_WAVES // (schedule.bands * schedule.slices)
        resident = min(target.shared_bytes // schedule.shared_bytes, by_registers)
        # More groups than keep memory busy would only lengthen the merge.
        resident = min(resident, covering(_BYTES_TO_SATURATE, schedule.shared_bytes))
        room, fewest_keys = resident * multiprocessors, 2 * schedule.keys
    return max(min(room // groups, problem.most_keys // fewest_keys, _MOST_SPLITS), 1)


def _plan_tiles(
    problem: Attention,
    schedule: _Schedule,
    splits: int,
    target: Target,
    allocate: Allocate,
) -> list[Launch]:
    *outer, size = problem.out.shape
    results = problem.results
    if splits > 1:
        results = Results(
            allocate((*outer, splits, size), FLOAT32), None, allocate((*outer, splits), FLOAT32)
        )
    work = Work(
        problem.queries,
        problem.sources,
        problem.timeline,
        results,
        problem.binary_scale,
        np.int32(problem.sharers),
        cw.Divisor.of(_pitch(problem, schedule.rows)),
        *problem.sizes,
    )
    groups = outer[0], problem.keys.shape[2], splits, _tiles(problem, schedule.rows)
    launches = _noted(_prepare_tiles(work, schedule, groups, target), schedule)
    if splits > 1:
        team = 1 if target.backend == "cpu" else power_of_two_covering(covering(splits, merge_batch(target)))
        arguments = problem.results, results.out, results.logs, team
        merge = prepare_call(
            merge_splits, *arguments, target=target, ndrange=(*outer, size * team), group=(1, 1, 1, 64)
        )
        launches += _noted(merge.launches, f"{splits} splits of the keys")
    return launches


def _prepare_tiles(
    work: Work, schedule: _Schedule, groups: tuple[int, int, int, int], target: Target
) -> tuple[Launch, ...]:
    if not isinstance(schedule, PrefillSchedule):
        kernel = plain_attention if isinstance(schedule, PlainSchedule) else tiled_attention
        group = 1, 1, 1, schedule.threads
        return prepare_call(kernel, work, schedule, target=target, groups=groups, group=group).launches
    sequences, heads, splits, tiles = groups
    chiplets = math.gcd(sequences * heads * splits, target.chiplets)
    order = Order(cw.Divisor.of(heads), cw.Divisor.of(splits))
    geometry: dict[str, Any] = {
        "groups": (sequences * heads * splits // chiplets, tiles, chiplets),
        "group": (1, 1, schedule.threads),
    }
    return prepare_call(prefill_attention, work, order, schedule, target=target, **geometry).launches


def _noted(launches: tuple[Launch, ...], note: object) -> list[Launch]:
    return [launch._replace(note=str(note)) for launch in launches]
