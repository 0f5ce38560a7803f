"""Chooses an elementwise kernel, the order of the axes and the shape of a group, from how the arrays lie."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from crosswave.kernels.elementwise.kernels import (
    Function,
    Span,
    Work,
    elementwise,
    elementwise_blocks,
    elementwise_spread,
    elementwise_squares,
    elementwise_tiles,
)
from crosswave.kernels.layouts import (
    VECTOR_BYTES,
    covering,
    fewest_axes,
    power_of_two_covering,
    takes_vectors,
)
from crosswave.launch import Kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target

Shape = tuple[int, ...]

_GROUP = 256
_SIDE = 16
_BLOCK_GROUP = (32, 8)
_TILE_GROUP = (8, 32)
# Each takes a tile of shared memory.
_MOST_TURNED = 3
_LONG_SPAN = 256
_SECTOR_BYTES = 32
_SHORTEST_TILED = 24
# Of the blocks that whole groups would cover.
_LEAST_USEFUL_SHARE = 0.7
_SPREAD = 4
# Fewer elements than this cannot fill a GPU even at one for each work-item, and do not repay a longer kernel.
_LARGE = 1 << 16
# This many fill it even at two vectors for each.
_HUGE = 1 << 19


@dataclass(frozen=True)
class _Choice:
    kernel: Kernel
    views: list[View]
    options: tuple[Any, ...]
    block: tuple[int, ...]
    """How many elements a work-item takes along the last axes."""
    group: tuple[int, ...] | None = None
    """Its last axes, where the automatic shape would not do."""
    shape: tuple[int, ...] | None = None
    """The launch's, in elements, where it is not the arrays'."""


def plan_elementwise(
    function: Function,
    outputs: Sequence[View],
    inputs: Sequence[View],
    scalars: Sequence[Any],
    target: Target,
) -> tuple[Launch, ...]:
    """The views all have one shape, and the function's results have the outputs' dtypes."""
    if outputs[0].size == 0:
        return ()
    views = fewest_axes([*outputs, *inputs], range(outputs[0].ndim))
    is_cpu = target.backend == "cpu"
    choice = _choose_for_cpu(views, target) if is_cpu else _choose_for_gpu(views, len(outputs))
    outputs, inputs = tuple(choice.views[: len(outputs)]), tuple(choice.views[len(outputs) :])
    work = Work(function, outputs, inputs, tuple(scalars), tuple(view.strides[-1] == 0 for view in inputs))
    shape = choice.shape or outputs[0].shape
    block = (1,) * (len(shape) - len(choice.block)) + choice.block
    counts = tuple(covering(size, taken) for size, taken in zip(shape, block, strict=True))
    group = None if choice.group is None else (1,) * (len(shape) - len(choice.group)) + choice.group
    if choice.kernel is elementwise_squares:
        # Every lane of a wave takes part in a transposition, even past the edge.
        counts = (*counts[:-1], counts[-1] + -counts[-1] % target.wave_size)
    return prepare_call(
        choice.kernel, work, *choice.options, target=target, ndrange=counts, group=group
    ).launches


def _crossed(views: list[View], shortest: int) -> list[View] | None:
    """If some array is contiguous along an axis other than the last, the views with that axis next to last."""
    *_, last = axes = range(views[0].ndim)
    others = (view.strides.index(1) for view in views if 1 in view.strides and abs(view.strides[last]) > 1)
    other = next(others, None)
    if other is None or min(views[0].shape[other], views[0].shape[last]) < shortest:
        return None
    order = (*(axis for axis in axes[:-1] if axis != other), other, last)
    return [view.transpose(order) for view in views]


def _choose_for_cpu(views: list[View], target: Target) -> _Choice:
    """Neighbouring work-items share a SIMD register, so each takes one element."""
    shape, lanes = views[0].shape, target.wave_size
    crossed = _crossed(views, _SIDE)
    if crossed and views[0].size >= _LARGE:
        laid, turned = _turned(crossed)
        # Going down the columns reads the turned arrays in long runs.
        tall = (_SIDE if crossed[0].shape[-2] >= _SIDE**2 else 4, lanes)
        return _Choice(elementwise_squares, laid, (turned,), (lanes, 1), tall)
    # The automatic group lies along one row, and for short ones would be mostly padding.
    is_short = len(shape) > 1 and shape[-1] <= _SIDE
    group: tuple[int, ...] | None = (_SIDE, _SIDE) if crossed or is_short else None
    if len(shape) > 2 and shape[-1] * shape[-2] <= _SIDE and views[0].size >= _LARGE:
        group = _snug_group(shape)
    return _Choice(elementwise, crossed or views, (1,), (1,), group)


def _snug_group(shape: tuple[int, ...]) -> tuple[int, ...]:
    group: tuple[int, ...] = ()
    for size in reversed(shape):
        group = (min(power_of_two_covering(size), _GROUP // math.prod(group)), *group)
    return group


def _choose_for_gpu(views: list[View], outputs: int) -> _Choice:
    crossed, width = _crossed(views, _SIDE), _vector_width(views)
    if views[0].size < _LARGE:
        if crossed:
            return _Choice(elementwise, crossed, (1,), (1,), (_SIDE, _SIDE))
        return _Choice(elementwise, views, (width,), (width,))
    if choice := (crossed and _in_blocks(crossed)) or _across_and_down(views, outputs):
        return choice
    shape = views[0].shape
    if width > 1:
        # A second vector stays in flight through the arithmetic on the first.
        count = 2 if views[0].size >= _HUGE and shape[-1] >= 2 * width * _GROUP else 1
        return _Choice(elementwise, views, (width, count), (width * count,))
    return _spread(*_in_spans(views, _enough(shape, reversed(range(len(shape))))))


def _nearest_axes(view: View) -> list[int]:
    """Those along which it moves, nearest first, without a last axis that is less than a sector."""
    moving = (axis for axis in range(view.ndim) if view.strides[axis])
    axes = sorted(moving, key=lambda axis: abs(view.strides[axis]))
    is_short = axes[:1] == [view.ndim - 1] and view.shape[-1] * view.dtype.itemsize < _SECTOR_BYTES
    return axes[1:] if is_short else axes


def _across_and_down(views: list[View], outputs: int) -> _Choice | None:
    """If the arrays lie different ways, one span runs as the first does, and another as one that differs."""
    shape, natural = views[0].shape, _nearest_axes(views[0])
    orders = (_nearest_axes(view) for view in views if 0 not in view.strides[-2:])
    order = next((each for each in orders if each and natural and each[0] < natural[0]), None)
    if order is None:
        return None
    along = _enough(shape, range(len(shape) - 1, order[0], -1))
    rows, columns = shape[order[0]], math.prod(shape[axis] for axis in along)
    if columns < _SHORTEST_TILED:
        return None  # Going straight through, a wave comes back to each cache line at once.
    laid, shapes = _in_spans(views, _enough(shape, (axis for axis in order if axis not in along)), along)
    turned = tuple(view.strides[order[0]] == 1 for view in views)
    if rows >= _SIDE and 0 < sum(turned) <= _MOST_TURNED and not any(turned[:outputs]):
        return _in_tiles(laid, shapes, turned[outputs:])
    # A group that is as square as it can be uses the whole of each cache line in both directions.
    lanes = min(power_of_two_covering(columns), max(_GROUP // power_of_two_covering(rows), 2 * _SIDE))
    return _spread(laid, shapes, (_GROUP // lanes, lanes))


def _enough(shape: Shape, axes: Iterable[int]) -> list[int]:
    """The first few of these axes, in reverse, that make a span so long that its padding does not matter."""
    taken: list[int] = []
    for axis in axes:
        if math.prod(shape[each] for each in taken) < _LONG_SPAN:
            taken.insert(0, axis)
    return taken


def _in_spans(views: list[View], *last: list[int]) -> tuple[list[View], list[Shape]]:
    """The views with these sets of axes last, and the shape of each span. Any other axis is a span alone."""
    taken = [axis for axes in last for axis in axes]
    outer = [axis for axis in range(views[0].ndim) if axis not in taken]
    shapes = [tuple(views[0].shape[axis] for axis in axes) for axes in (*zip(outer), *last)]
    return [view.transpose((*outer, *taken)) for view in views], shapes


def _spread(views: list[View], shapes: list[Shape], group: Shape | None = None) -> _Choice:
    shape = tuple(map(math.prod, shapes))
    axis = shape.index(max(shape))
    block = (_SPREAD, *(1,) * (len(shape) - 1 - axis))
    return _Choice(
        elementwise_spread, views, (tuple(map(Span.of, shapes)), axis, _SPREAD), block, group, shape
    )


def _in_tiles(views: list[View], shapes: list[Shape], turned: tuple[bool, ...]) -> _Choice:
    *outer, rows, columns = map(math.prod, shapes)
    lines, lanes = _TILE_GROUP
    is_narrow = all(view.dtype.itemsize <= 4 for view in views)
    height = 2 * lanes if is_narrow and rows >= _LONG_SPAN else lanes
    # Whole groups, as every work-item takes part in the turning.
    shape = (*outer, rows + -rows % height, columns + -columns % lanes)
    options = tuple(map(Span.of, shapes)), height, turned
    return _Choice(elementwise_tiles, views, options, (height // lines, 1), _TILE_GROUP, shape)


def _turned(views: list[View]) -> tuple[list[View], tuple[bool, ...]]:
    """Each with its last two axes exchanged if that puts the contiguous one last, and which those are."""
    *outer, down, along = range(views[0].ndim)
    turned = tuple(view.strides[down] == 1 and abs(view.strides[along]) > 1 for view in views)
    pairs = zip(views, turned, strict=True)
    return [view.transpose((*outer, along, down)) if is_turned else view for view, is_turned in pairs], turned


def _in_blocks(views: list[View]) -> _Choice | None:
    laid, turned = _turned(views)
    *_, rows, columns = views[0].shape
    height = min(VECTOR_BYTES // max(view.dtype.itemsize for view in views), 8)
    width = min(height, 4)
    movable = all(takes_vectors(view) for view in laid if view.strides[-1])
    if height == 1 or rows % height or columns % width or not movable:
        return None
    padded = (rows + -rows % (height * _BLOCK_GROUP[0])) * (columns + -columns % (width * _BLOCK_GROUP[1]))
    if rows * columns < _LEAST_USEFUL_SHARE * padded:
        return None
    return _Choice(elementwise_blocks, laid, (height, width, turned), (height, width), _BLOCK_GROUP)


def _vector_width(views: list[View]) -> int:
    moving = [view for view in views if view.strides[-1] != 0]
    # Where an array takes one access for each element, wide work-items only spread a wave's accesses apart.
    if not moving or 2 * sum(map(takes_vectors, moving)) < len(moving):
        return 1
    sizes = [view.dtype.itemsize for view in moving]
    # One vector of the narrowest type, unless that is more than two of the widest.
    width = min(VECTOR_BYTES // min(sizes), 2 * VECTOR_BYTES // max(sizes))
    return 1 if views[0].ndim > 1 and views[0].shape[-1] < width else width
