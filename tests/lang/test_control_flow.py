"""Control flow, helpers and records. Each function here is run both as a kernel's helper and as plain Python."""

import dataclasses
import enum
import functools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support.kernels import assemble, assert_equal, poison, run

import crosswave as cw

DATA = np.random.default_rng(0).integers(-9, 10, (2, 23)).astype(np.int32)


def collatz(i, x):
    steps = 0
    while i > 1:
        i = i // 2 if i % 2 == 0 else 3 * i + 1
        steps += 1
    return steps


def nested_jumps(i, x):
    total = 0
    for row in range(i % 5):
        for column in range(row, 23, 3):
            if x[0, column] < 0:
                continue
            if column > i % 17:
                break
            if total > 25:
                return -column
            total += x[0, column]
        if total == 8:
            break
    return total


def jumps_in_unrolled_loops(i, x):
    total = 0
    for step in (2, 3, 5, 7):
        if i % step == 0:
            continue
        for offset in (0, 1):
            if x[offset, i % 23] > step:
                break
            total += step + offset
        if total > 15:
            break
    return total * 10 + step


def short_circuits(i, x):
    inside = i < 23 and x[0, i] > 0
    chosen = (i % 3 and i % 4) or 50
    return inside + 2 * (i >= 23 or x[1, i] < 0) + 4 * (0 <= i - 30 < 23 > x[0, i - 30] + 20) + 8 * chosen


def widening(i, x):
    first, second, third = 0, 0, np.int8(1)
    for step in range(i % 6):
        first, second, third = second, third, third + x[0, step] * 0.25
    return first + second


def assigned_where_the_other_side_leaves(i, x):
    while True:
        if i % 7:
            found = x[0, i % 23]
        else:
            i += 1
            continue
        if found < 5:
            break
        i += 2
    return found


def ranges(i, x):
    total = 0
    for step in range(i % 9, -3, -2):
        total = total * 3 + step
    for step in reversed(range(i % 4, i % 11, 3)):
        total = total * 3 + step
    for step in range(2**31 - 2, 2**31 + i % 3):
        total += step
    for element in reversed(x[1, : i % 4]):
        total = total * 2 + int(element)
    return total


def arrays_chosen_at_run_time(i, x):
    row, other = (x[0], x[1, ::2]) if i % 2 else (x.T[3], x[0, 5:])
    for _ in range(i % 3):
        row, other = other, row
    return row[-1] * 100 + len(row)


class Span(NamedTuple):
    low: int
    high: int = 9

    @property
    def width(self):
        return self.high - self.low


@dataclass(frozen=True)
class Point:
    x: int
    y: int

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y) if other.x else self

    def __rmul__(self, factor):
        return Point(factor * self.x, factor * self.y)

    def __lt__(self, other):
        return self.norm() < other.norm()

    def __bool__(self):
        return self.y > 0

    def norm(self):
        return abs(self.x) + abs(self.y)

    @functools.cached_property
    def area(self):
        return self.x * self.y

    @classmethod
    def diagonal(cls, length):
        return cls(length, length)

    @staticmethod
    def half(length):
        return length // 2


def records(i, x):
    point, span = Point(0, 0), Span(i)
    for step in range(i % 4):
        point = point + 2 * Point(x[0, step], step)
        span = span._replace(high=span.high + step)
    if point > Point.diagonal(point.half(i)):
        point = dataclasses.replace(point, y=-1)
    if i % 2:
        span = Span(point.area)
    total = sum((point, Point(i % 2, 3)), Point(0, 0))
    flags = (point == Point(0, 0)) + 2 * bool(point) + 4 * bool((i % 2, 1) != (0, 1))
    return (total.norm() + span.width + point.area) * 8 + flags


@dataclass(frozen=True, order=True)
class Entry:
    priority: int
    payload: int = dataclasses.field(compare=False)


@dataclass(frozen=True, eq=False)
class Labelled(Entry):
    label: int


def ordered_records(i, x):
    first, second = Entry(i % 3, i), Entry(i % 2, -i)
    flags = first == second, first < second, first >= second, Labelled(i % 2, 1, i) != Labelled(1, 2, 3)
    return max(first, second).payload * 16 + sum(flag << place for place, flag in enumerate(flags))


def extremes_by_key(i, x):
    row = x[i % 2, : i % 11 + 1]
    place = max(range(len(row)), key=lambda k: row[k] % 4)
    _, index = min((value % 3, k) for k, value in enumerate(row))
    return ((place * 16 + index) * 16 + min(i % 7 - 3, 2, -2, key=abs)) * 16 + max((), default=i % 5)


def scale(value, /, function=3, *more, self=1, **rest):
    return value * function + sum(more) + self + (rest["extra"] if "extra" in rest else 0)  # noqa: SIM401


def forward(*arguments, **keywords):
    return scale(*arguments, **keywords)


def arguments(i, x):
    first, *middle, (last, _) = i, 1, 2, (3, 4)
    twice = functools.partial(scale, function=2)
    return scale(first) + forward(i, last, *middle, self=i, extra=7) + twice(i, self=5)


def adder(amount):
    return lambda value: value + amount


def closures(i, x):
    def weighted(value, weight=i, *, bias=1):
        return value * weight + bias + late

    late = 1
    before = weighted(2)
    if i % 2:
        late = x[0, i % 23]
    if i % 5:
        add = adder(x[1, i % 23] + 1)
    else:
        return -1
    bound = functools.partial(weighted, i + 1) if i % 3 else functools.partial(weighted, 7)
    return before + weighted(3, bias=0) + add(i) + bound() + callable(weighted)


def folds(i, x):
    items = tuple(x[row, (i + step) % 23] for row in range(2) for step in range(3) if step != row)
    pairs = sum(place * a * b for place, (a, b) in enumerate(zip(items, reversed(items), strict=True), 1))
    extremes = max(items) - min(*items, 0) + any(each > 7 for each in items) + 2 * all(items)
    folded = functools.reduce(lambda a, b: 2 * a - b, map(operator.neg, items))
    return pairs + extremes + folded + math.prod(items[:2]) + sorted((3, 1, 2), key=lambda k: -k)[0]


def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


SETTINGS = {"mode": Mode.EXACT, "sizes": (4, 8)}


def compile_time_values(i, x):
    if SETTINGS["mode"] == Mode.FAST or x.dtype != np.int32 or hasattr(x, "nothing"):
        raise ValueError("only the side that is taken is compiled")
    return i * factorial(5) + SETTINGS["mode"].value + np.iinfo(x.dtype).bits + SETTINGS["sizes"][-1]


def negative_indices_and_slices(i, x):
    a, b = i % 13 * 5 - 30, i % 11 * 6 - 30
    total = int(x[-1, -(i % 23) - 1]) + int(x[i % 2 - 2][np.int8(-3)])
    for view in (x[0, a:b], x[1, a:b:3], x[0, a:b:-1], x[1, :b:-4], x[::-1, a::-2][0], x[0, ::-1][b:]):
        total = total * 29 + (len(view) + int(view[0]) + int(view[-1]) if len(view) else 0)
    return total


def loops_with_else(i, x):
    total = 0
    for row in x:
        for k in range(i % 9):
            if row[k] == i % 7:
                found = k
                break
            total += 0.5
        else:
            if i % 3 == 0:
                continue
            if i % 5 == 0:
                break
            found = -1
        total = total * 7 + found
    for limit in (3, 40):
        if i < limit:
            break
    else:
        while total > 5:
            total -= 4
        else:
            return -total
    return total


def iterators_of_any_length(i, x):
    row = x[i % 2, : i % 11 + 1]
    total = sum(int(x[0, k]) * k for k in range(i % 6)) + sum(row) + 100 * max(row) - min(map(abs, row))
    for place, (a, b, c) in enumerate(zip(row, reversed(x[1]), range(50, 0, -7), strict=False), i):
        total += place * a + b * c
    flags = any(each > 7 for each in row), all(row), i % 9 in row
    return total * 8 + sum(flag << place for place, flag in enumerate(flags))


def new_axes(i, x):
    return x[..., i % 23][1] * 100 + x[None, ..., None][0, 1, i % 23, 0] * 10 + len(x[:, None].shape)


GROUPS = {
    "iterators": (loops_with_else, iterators_of_any_length, new_axes),
    "orders": (ordered_records, extremes_by_key),
    "loops": (collatz, nested_jumps, jumps_in_unrolled_loops, widening, ranges),
    "joins": (short_circuits, assigned_where_the_other_side_leaves, arrays_chosen_at_run_time, records),
    "calls": (arguments, closures, folds, compile_time_values, negative_indices_and_slices),
}


@cw.kernel
def evaluate(out, x, functions: cw.constexpr):
    i = cw.global_id(0)
    for row, function in enumerate(functions):
        out[row, i] = function(i, x)


@pytest.mark.parametrize("group", GROUPS)
def test_it_computes_what_python_does(device, group):
    functions = GROUPS[group]
    out = run(device, evaluate, poison((len(functions), 143), float), DATA, functions, ndrange=143)
    for row, function in zip(out, functions, strict=True):
        assert_equal(row, [function(i, DATA) for i in range(143)], function.__name__)


def test_a_literal_takes_the_type_that_the_loop_gives_it(device):
    def total(out, x):
        result = 0
        for element in x:
            result += element
        assert result.dtype == cw.float16
        out[0] = result

    assert run(device, total, poison(1), np.array([2048, 1, 1], np.float16), ndrange=1) == [2048]


def test_lambdas_on_one_line_are_told_apart(device):
    functions = (lambda i, x: i + 1), (lambda i, x: (lambda i, x: i * 2)(i, x) - 1), (lambda i, x: -i)
    assert run(device, evaluate, poison((3, 1)), DATA, functions, ndrange=1).tolist() == [[1], [-1], [0]]


def test_nvidia_assembles_loops_that_only_jump_further_out(tmp_path):
    assemble(tmp_path, evaluate, poison((1, 9), float), DATA, (loops_with_else,), ndrange=9)
