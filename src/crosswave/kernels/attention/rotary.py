"""The rotary embedding."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.attention.sequences import PerSequence, per_sequence
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target

_MOST_HEADS_FOR_ONE_ITEM = 8


@dataclass(frozen=True)
class Rotation:
    """The arrays have the axes sequence, token, head and column."""

    out: Any
    x: Any
    position: Any
    """Of each sequence's first token, or with two axes, of every token."""
    frequencies: Any
    amplitude: float
    is_inverse: bool
    is_adjacent: bool


@kernel
def rotate(
    out: Any,
    x: Any,
    position: PerSequence,
    frequencies: Annotated[Any, cw.readonly],
    amplitudes: tuple[Any, Any],
    heads_each: Any,
    is_adjacent: Annotated[bool, cw.constexpr],
    by_token: Annotated[bool, cw.constexpr],
) -> None:
    """A work-item takes two columns of a few heads, which share its sine and cosine."""
    sequence, token, part, item = (cw.global_id(axis) for axis in range(4))
    heads = range(part * heads_each, min((part + 1) * heads_each, x.shape[2]))
    out, x = out[sequence, token], x[sequence, token]
    pairs = len(frequencies)
    kept = x.shape[1] - 2 * pairs
    if item >= pairs:
        first = 2 * (item - pairs)
        for head in heads:
            for column in range(first, min(first + 2, kept)):
                out[head, column] = x[head, column]
        return

    # Whole turns are dropped in float64, or a late position would lose the angle's last digits.
    own_position = position.at((sequence, token)) if by_token else position.at(sequence) + token
    turns = np.float64(own_position) * np.float64(frequencies[item]) * (1 / math.tau)
    angle = np.float32((turns - np.rint(turns)) * math.tau)
    cosine, sine = math.cos(angle) * amplitudes[0], math.sin(angle) * amplitudes[1]
    left, right = (
        (kept + 2 * item, kept + 2 * item + 1) if is_adjacent else (kept + item, kept + pairs + item)
    )
    for head in heads:
        real, imaginary = np.float32(x[head, left]), np.float32(x[head, right])
        out[head, left] = real * cosine - imaginary * sine
        out[head, right] = real * sine + imaginary * cosine


def plan_rotation(
    problem: Rotation, target: Target, multiprocessors: int, allocate: Any
) -> tuple[Launch, ...]:
    out, x = problem.out, problem.x
    batch, tokens, heads, size = x.shape
    is_in_place = out.region == x.region
    items = problem.frequencies.size if is_in_place else covering(size, 2)
    if target.backend == "cpu":
        heads_each = heads
    else:
        heads_each = min(max(x.size // (multiprocessors * 4096), 1), _MOST_HEADS_FOR_ONE_ITEM)
    amplitude = np.float32(problem.amplitude)
    return prepare_call(
        rotate,
        out,
        x,
        per_sequence(problem.position),
        problem.frequencies,
        (amplitude, -amplitude if problem.is_inverse else amplitude),
        heads_each,
        problem.is_adjacent,
        isinstance(problem.position, View) and problem.position.ndim == 2,
        target=target,
        ndrange=(batch, tokens, covering(heads, heads_each), items),
    ).launches
