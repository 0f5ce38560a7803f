"""Refuses a launch in which a `readonly` array shares memory with one that the kernel writes."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from crosswave.errors import ArgumentError
from crosswave.lang import Translation
from crosswave.launch.arguments import Memory, bind_view
from crosswave.runtime import View

# Keeps NumPy's search to about a millisecond. Slices and transposes of one array take a few steps.
_MOST_STEPS = 10_000
# NumPy refuses a null address, and offsets from it may be negative.
_ORIGIN = 1 << 62


class Separation(NamedTuple):
    """Two arrays that must not overlap, by their places among a call's arrays."""

    read: int
    written: int
    complaint: str


def separations(
    kernel_name: str, memories: Sequence[tuple[str, Memory]], translation: Translation
) -> tuple[Separation, ...]:
    def among(positions: frozenset[int]) -> list[tuple[int, str]]:
        return [
            (place, name) for place, (name, memory) in enumerate(memories) if memory.position in positions
        ]

    return tuple(
        Separation(
            read,
            written,
            f"{kernel_name} writes to {written_name!r}, which overlaps the cw.readonly argument {read_name!r}; "
            "pass a copy, or remove the annotation",
        )
        for read, read_name in among(translation.readonly)
        for written, written_name in among(translation.written)
    )


def require_separate(required: Sequence[Separation], views: Sequence[View]) -> None:
    for read, written, complaint in required:
        if _share_memory(views[read], views[written]):
            raise ArgumentError(complaint)


def _share_memory(first: View, second: View) -> bool:
    first_layout, values = first.binding or bind_view(first)
    second_layout, other_values = second.binding or bind_view(second)
    start, other_start = values[0], other_values[0]
    if isinstance(start, int) and isinstance(other_start, int):
        distance = other_start - start
    elif first.buffer is second.buffer:
        distance = second.offset - first.offset
    else:
        return False
    low, high = first_layout.byte_span
    other_low, other_high = second_layout.byte_span
    if other_high + distance <= low or high <= other_low + distance:
        return False
    # They may yet interleave, as two columns of a matrix do.
    try:
        return np.shares_memory(_outline(first, 0), _outline(second, distance), max_work=_MOST_STEPS)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False  # The annotation is a promise, and nothing shows that it is broken.


def _outline(view: View, offset: int) -> np.ndarray:
    """A NumPy array with the view's layout. There is no memory behind it, so it must never be read."""
    interface = {
        "version": 3,
        "data": (_ORIGIN + offset, True),
        "typestr": f"V{view.dtype.itemsize}",
        "shape": view.shape,
        "strides": tuple(stride * view.dtype.itemsize for stride in view.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
