"""Stores of new keys and values into their caches."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from ml_dtypes import float8_e4m3fn

import crosswave.lang as cw
from crosswave.kernels.attention.sequences import PerSequence, find_cache, per_sequence
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Target

FP8_BLOCK = 64
"""So many values share a scale."""
_GREATEST_FP8 = 448
_LEAST_PEAK = 1e-4


@dataclass(frozen=True)
class Store:
    """The arrays have the axes sequence, row, head and column."""

    caches: tuple[Any, ...]
    rows: tuple[Any, ...]
    position: Any
    sequences: Any
    is_ring: bool
    rotary: int = 0
    """The last columns, which an FP8 store leaves unrounded."""


@dataclass(frozen=True)
class _Slots:
    position: PerSequence
    sequences: PerSequence | None
    is_ring: Annotated[bool, cw.constexpr]

    @classmethod
    def of(cls, problem: Store) -> "_Slots":
        return cls(per_sequence(problem.position), per_sequence(problem.sequences), problem.is_ring)

    def store(self, cache: Any, rows: Any, value: Any) -> None:
        """Put the element of `rows` that this work-item stands for in its place, if the cache has one."""
        sequence, token, head, column = (cw.global_id(axis) for axis in range(4))
        own, exists = find_cache(self.sequences, sequence, cache.shape[0])
        row = self.position.at(sequence) + np.int32(token)
        capacity: Any = np.int32(cache.shape[1])
        exists &= row >= 0
        if self.is_ring:
            # Of two tokens that would land on one row, the later wins.
            exists &= token + capacity >= rows.shape[1]
            row = max(row, 0) % max(capacity, 1)
        if exists & (row < capacity):
            cache[own, max(row, 0), head, column] = value


@kernel
def store_rows(caches: tuple[Any, ...], sources: tuple[Any, ...], slots: _Slots) -> None:
    sequence, token, head, column = (cw.global_id(axis) for axis in range(4))
    for cache, rows in zip(caches, sources, strict=True):
        if head < rows.shape[2] and column < rows.shape[3]:
            slots.store(cache, rows, rows[sequence, token, head, column])


def _group_max(value: Any) -> Any:
    peaks = cw.shared(max(FP8_BLOCK // cw.wave_size(), 1), np.float32)
    peak = cw.wave_max(value)
    if cw.lane_id() == 0:
        peaks[cw.wave_id()] = peak
    cw.barrier(shared_only=True)
    for other in tuple(peaks):
        peak = max(peak, other)
    return peak


@kernel
def store_rounded(cache: Any, rows: Any, slots: _Slots, rounded_columns: Any) -> None:
    """A group takes one block. Its scale is the least power of two that brings it within FP8's range."""
    sequence, token, head, column = (cw.global_id(axis) for axis in range(4))
    place, is_inside, is_rounded = (
        (sequence, token, head, column),
        column < rows.shape[3],
        column < rounded_columns,
    )
    value = np.float32(cw.load_vector(rows, place, 1, is_inside)[0])
    peak = _group_max(abs(value) if is_rounded else np.float32(0))
    if is_rounded:
        fraction, exponent = np.frexp(max(peak, _LEAST_PEAK) / _GREATEST_FP8)
        exponent -= 1 if fraction == 0.5 else 0
        scaled = min(max(np.ldexp(value, -exponent), -_GREATEST_FP8), _GREATEST_FP8)
        value = np.ldexp(np.float32(float8_e4m3fn(scaled)), exponent)
        rows[place] = value
    if is_inside:
        slots.store(cache, rows, np.float16(value))


def plan_store(problem: Store, target: Target, multiprocessors: int, allocate: Any) -> tuple[Launch, ...]:
    shape = tuple(map(max, zip(*(rows.shape for rows in problem.rows), strict=True)))

    def launches(step: Store) -> tuple[Launch, ...]:
        return prepare_call(
            store_rows, step.caches, step.rows, _Slots.of(step), target=target, ndrange=shape
        ).launches

    if not any(rows.overlaps(cache) for rows in problem.rows for cache in problem.caches):
        return launches(problem)
    # Rows that move within a cache are all saved before any is overwritten.
    saved = tuple(allocate(rows.shape, rows.dtype) for rows in problem.rows)
    return launches(Store(saved, problem.rows, np.int32(0), None, False)) + launches(
        replace(problem, rows=saved)
    )


def plan_fp8_store(problem: Store, target: Target, multiprocessors: int, allocate: Any) -> tuple[Launch, ...]:
    (cache,), (rows,) = problem.caches, problem.rows
    *outer, size = rows.shape
    arguments = cache, rows, _Slots.of(problem), size - problem.rotary
    groups = (*outer, covering(size, FP8_BLOCK))
    return prepare_call(
        store_rounded, *arguments, target=target, groups=groups, group=(1, 1, 1, FP8_BLOCK)
    ).launches
