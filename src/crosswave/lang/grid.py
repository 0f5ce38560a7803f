"""N-dimensional launches on one-dimensional hardware grids: the host's half, and the work-item's.

Numbering groups in one dimension avoids each vendor's limits on the other two, and allows any rank.
"""

import math
import operator
from collections.abc import Callable
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

from crosswave import ir
from crosswave.dtypes import INT32, INT64, UINT32, DType
from crosswave.errors import ArgumentError, ArgumentTypeError, CompileError
from crosswave.lang.arithmetic import assume
from crosswave.lang.casts import to_ir
from crosswave.lang.context import builder, builtin, current
from crosswave.lang.divisor import Divisor
from crosswave.lang.joins import branch
from crosswave.lang.values import Scalar, static_int, wrap
from crosswave.targets import Target

_AUTOMATIC_GROUP_SIZE = 256
_LARGEST = {True: 2**31 - 1, False: 2**63 - 1}


class MissingAxisError(CompileError):
    """The kernel asks about an axis that its launch lacks."""


class GridForm(NamedTuple):
    """The part of a launch's geometry that is compiled in."""

    rank: int
    group: tuple[int, ...] | None
    """None where the shape is chosen for each launch, so that a new array shape does not recompile."""
    group_size: int
    whole_groups: bool
    compact: bool
    """There are fewer than 2^31 work-items."""


class Grid(NamedTuple):
    form: GridForm
    group_count: int
    values: tuple[int, ...]
    """The parameters that follow the kernel's own, in the order in which `Position` declares them."""


def make_grid(target: Target, ndrange: Any, groups: Any, group: Any) -> Grid:
    if (ndrange is None) == (groups is None):
        raise ArgumentError(
            "a launch needs either ndrange= (work-items) or groups= with group= (whole groups)"
        )
    if groups is not None and group is None:
        raise ArgumentError("groups= needs group=, the shape of one group")
    counts = _as_shape(groups, "groups") if ndrange is None else _as_shape(ndrange, "ndrange")
    return _make_grid(target, counts, None if group is None else _as_shape(group, "group"), ndrange is None)


def _as_shape(value: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if isinstance(value, tuple | list) else (value,)))
    except TypeError:
        raise ArgumentTypeError(f"{name}= takes an integer or a tuple of integers, not {value!r}") from None


@lru_cache(maxsize=4096)
def _make_grid(target: Target, counts: tuple[int, ...], group: tuple[int, ...] | None, whole: bool) -> Grid:
    _validate(target, counts, group, "groups" if whole else "ndrange")
    shape = _automatic_group(target, counts) if group is None else group
    is_fixed = group is not None or len(counts) <= 1 or target.backend == "cpu"
    along = counts if whole else tuple(-(-count // size) for count, size in zip(counts, shape, strict=True))
    group_count, group_size = math.prod(along), math.prod(shape)
    if group_count * group_size > _LARGEST[False]:
        raise ArgumentError(f"a launch of {counts} has more than 2^63 work-items")
    compact = group_count * group_size <= _LARGEST[True]

    values = list(counts)
    for count in along[1:]:
        divisor = Divisor.of(count if group_count else 1, wide=not compact)
        values += [int(part) for part in vars(divisor).values() if part is not None]
    if not is_fixed:
        values += [size.bit_length() - 1 for size in shape]
    form = GridForm(len(counts), shape if is_fixed else None, group_size, whole, compact)
    return Grid(form, group_count, tuple(values))


def _validate(target: Target, counts: tuple[int, ...], group: tuple[int, ...] | None, name: str) -> None:
    if any(count < 0 for count in counts):
        raise ArgumentError(f"{name}={counts} has a negative length")
    if group is None:
        return
    if len(group) != len(counts):
        raise ArgumentError(f"group={group} and {name}={counts} must have the same number of axes")
    if any(size < 1 for size in group) or math.prod(group) > target.largest_group:
        raise ArgumentError(
            f"group={group} must hold 1 to {target.largest_group} work-items on {target.name}"
        )


def _automatic_group(target: Target, counts: tuple[int, ...]) -> tuple[int, ...]:
    """Powers of two, filled from the fastest axis. The CPU's SIMD lanes need that axis to themselves."""
    if not counts:
        return ()
    if target.backend == "cpu":
        return (1,) * (len(counts) - 1) + (_AUTOMATIC_GROUP_SIZE,)
    shape = []
    room = _AUTOMATIC_GROUP_SIZE
    for count in reversed(counts[1:]):
        shape.append(min(room, 1 << max(count - 1, 0).bit_length()))
        room //= shape[-1]
    return (room, *reversed(shape))


class Place(NamedTuple):
    """A work-item's number in its group and its group's in the launch, and the digits of each."""

    thread: Any
    local_ids: list[Any]
    group: Any
    group_ids: list[Any]


class Position:
    """Where a work-item is in its launch. `declare` adds a kernel parameter."""

    def __init__(self, form: GridForm, declare: Callable[[DType, ir.Facts], ir.Value]) -> None:
        self.form = form
        self._dtype = INT32 if form.compact else INT64
        self._largest = _LARGEST[form.compact]

        def length(largest: int = self._largest) -> Scalar:
            return Scalar(declare(self._dtype, ir.Facts(0, largest)), weak=True)

        def divisor() -> Divisor:
            value = length()
            if not form.compact:
                return Divisor(value)
            return Divisor(value, *(Scalar(declare(UINT32, ir.facts.anything(UINT32))) for _ in range(2)))

        # Declared in the order of `Grid.values`.
        self._counts = [length() for _ in range(form.rank)]
        divisors = [divisor() for _ in range(form.rank - 1)]
        shifts = [
            length(form.group_size.bit_length() - 1) for _ in range(form.rank if form.group is None else 0)
        ]
        first_group = 0 if form.compact else length()

        with builder().inside(builder().prologue):
            thread = self._index("thread_index", form.group_size)
        self.group_shape = form.group or tuple(1 << shift for shift in shifts)
        self._is_row = form.group is not None and form.group[-1:] == (form.group_size,)
        if self._is_row:
            local_ids = [0] * (form.rank - 1) + [thread]
        else:
            local_ids = digits(thread, form.group[1:]) if form.group else _bit_fields(thread, shifts)
        groups = min(self._largest // form.group_size, 2**31)
        group = first_group + self._index("group_index", groups)
        self._place = Place(thread, local_ids, group, digits(group, divisors))

    @property
    def place(self) -> Place:
        builder().kernel.asks_for_groups = True
        return self._place

    @cached_property
    def wave(self) -> Any:
        """Computed only if asked for, but at the kernel's start, where every lane is still active."""
        with builder().inside(builder().prologue):
            wave = self.place.thread // current().target.wave_size
            if isinstance(wave, Scalar):
                wave = Scalar(
                    builder().compute("uniform", [wave.value], wave.value.type, wave.value.facts), True
                )
                wave.serial = -1
        return wave

    def _index(self, opcode: str, count: int) -> Any:
        if count == 1:
            return 0
        return Scalar(builder().compute(opcode, (), ir.Type(INT32), ir.Facts(0, count - 1)), weak=True)

    def _within_launch(self, opcode: str, left: Any, right: Any) -> Any:
        """Arithmetic whose result is no larger than the launch, so that 32 bits serve a compact one."""
        result = builder().binary(opcode, to_ir(left, self._dtype), to_ir(right, self._dtype), exact=True)
        return wrap(result, weak=True)

    def global_id(self, axis: int) -> Any:
        start = self._within_launch("multiply", self._place.group_ids[axis], self.group_shape[axis])
        return assume(self._within_launch("add", start, self._place.local_ids[axis]), 0, self._largest - 1)

    def global_linear_id(self) -> Any:
        number = 0
        for axis in range(self.form.rank):
            start = self._within_launch("multiply", number, self.ndrange(axis))
            number = self._within_launch("add", start, self.global_id(axis))
        return assume(number, 0, self._largest - 1)

    def ndrange(self, axis: int) -> Any:
        if self.form.whole_groups:
            return self._within_launch("multiply", self._counts[axis], self.group_shape[axis])
        return self._counts[axis]

    def num_groups(self, axis: int) -> Any:
        if self.form.whole_groups:
            return self._counts[axis]
        return assume((self._counts[axis] - 1) // self.group_shape[axis] + 1, 1, self._largest)

    def stop_padding(self) -> None:
        """Stop the work-items that only pad the last group along some axis."""
        form = self.form
        if form.whole_groups or form.group_size == 1:
            return
        if current().target.backend == "cpu" and self._is_row:
            # They are the end of a row, so the loop over its waves can stop short and test nothing.
            start = self._within_launch("multiply", self._place.group_ids[-1], form.group_size)
            length = self._counts[-1]
            work_items = reduce(partial(self._within_launch, "multiply"), self._counts)
            builder().kernel.row = ir.Row(
                *(to_ir(each, INT64) for each in (length, length - start, work_items))
            )
            return
        outside: Any = False
        for axis in range(form.rank):
            if form.group is None or form.group[axis] > 1:
                outside = outside | (self.global_id(axis) >= self._counts[axis])
        with builder().inside(branch(outside)[0]):
            builder().append("return")


def digits(number: Any, inner_lengths: Any) -> list[Any]:
    """The position that has this number in C order."""
    inner = []
    for length in reversed(inner_lengths):
        number, digit = current().call(divmod, number, length)
        inner.append(digit)
    return [number, *reversed(inner)]


def _bit_fields(number: Any, widths: list[Scalar]) -> list[Any]:
    fields = []
    for width in reversed(widths):
        fields.append(number & ((1 << width) - 1))
        number >>= width
    return fields[::-1]


def _along(axis: Any) -> tuple[Position, int]:
    position: Position = current().position
    axis, rank = static_int(axis, "an axis"), position.form.rank
    if not -rank <= axis < rank:
        remedy = "Give ndrange= or groups= a length for every axis that the kernel asks about."
        raise MissingAxisError(f"axis {axis} does not exist in a launch of rank {rank}", remedy)
    return position, axis % rank


@builtin
def global_id(axis: int = 0) -> Any:
    """This work-item's index in the launch. The last axis is the fastest."""
    position, axis = _along(axis)
    return position.global_id(axis)


@builtin
def local_id(axis: int = 0) -> Any:
    """This work-item's index in its group."""
    position, axis = _along(axis)
    return position.place.local_ids[axis]


@builtin
def group_id(axis: int = 0) -> Any:
    """The group's index in the launch."""
    position, axis = _along(axis)
    return position.place.group_ids[axis]


@builtin
def global_linear_id() -> Any:
    """This work-item's number in the launch, in C order. The numbers have no gaps."""
    return current().position.global_linear_id()


@builtin
def local_linear_id() -> Any:
    """This work-item's number in its group, in C order. Places beyond the `ndrange` have numbers too."""
    return current().position.place.thread


@builtin
def group_linear_id() -> Any:
    """The group's number in the launch, in C order."""
    return current().position.place.group


@builtin
def group_size(axis: int = 0) -> Any:
    """The group's length, which is known at compile time if the launch gave `group=`."""
    position, axis = _along(axis)
    return position.group_shape[axis]


@builtin
def num_groups(axis: int = 0) -> Any:
    """How many groups the launch has."""
    position, axis = _along(axis)
    return position.num_groups(axis)


@builtin
def ndrange(axis: int = 0) -> Any:
    """How many work-items the launch has."""
    position, axis = _along(axis)
    return position.ndrange(axis)
