"""Seeded random programs of arithmetic, views, products and writes, against NumPy."""

import random

import numpy as np
import pytest
from support.layouts import seeds
from support.tensors import assert_same, on

import crosswave as cw

SHAPES = [(4, 6), (6, 4), (2, 3, 4), (24,), (2, 2, 6), (3, 1, 8), (12, 2)]


def combine(choose, xp, x, values):
    partners = [y for y in values if y.size == x.size or y.size == x.shape[-1]]
    y = choose.choice(partners)
    y = y.reshape(x.shape if y.size == x.size else -1)
    return choose.choice([lambda: x + y, lambda: x - 2 * y, lambda: xp.where(x > y, x, y % 7)])()


def transpose(choose, xp, x, values):
    return x.transpose(choose.sample(range(x.ndim), x.ndim))


def reshape(choose, xp, x, values):
    # The copy makes the two libraries agree on what a later write shows through.
    fitting = [shape for shape in SHAPES if np.prod(shape) == x.size]
    return x.reshape(choose.choice([*fitting, (-1,)])).copy()


def select(choose, xp, x, values):
    slices = [slice(None)] * 3 + [slice(None, None, -1)] * 2 + [slice(None, None, 2), slice(-3, None)]
    return x[tuple(choose.choice(slices) for _ in x.shape)]


def product(choose, xp, x, values):
    left = x.reshape(-1, x.shape[-1]) % 5
    return (left @ (left.T @ left % 3)).reshape(x.shape).copy()


def write(choose, xp, x, values):
    sources = [y for y in values if y.size == x.size]
    source = choose.choice(sources).reshape(x.shape)
    if choose.random() < 0.5:
        x += source
    else:
        # NumPy's own assignment misses some overlaps between one-axis arrays of different strides.
        x[...] = source.copy() if xp is np else source
    return x


def reduce(choose, xp, x, values):
    axes = tuple(choose.sample(range(x.ndim), choose.randint(1, x.ndim)))
    total = choose.choice([xp.sum, xp.max])(x, axes, keepdims=True).astype(x.dtype)
    return choose.choice([lambda: total, lambda: total % 5, lambda: x - total, lambda: x * total])()


def scan(choose, xp, x, values):
    return x.cumsum(choose.randrange(x.ndim), x.dtype)


def join(choose, xp, x, values):
    axis = choose.randrange(x.ndim)
    return xp.concatenate(xp.split(x, [1], axis)[::-1], axis)


def scatter(choose, xp, x, values):
    indices = choose.choice(values).ravel()[:3] % len(x)
    if choose.random() < 0.5:
        xp.add.at(x, indices, x[0].copy())
    else:
        x[indices] = x[indices] + 1
    return x


def program(seed, steps, xp, *inputs):
    choose = random.Random(seed)
    values = list(inputs)
    for _ in range(choose.randint(3, 12)):
        values.append(choose.choice(steps)(choose, xp, choose.choice(values[-4:]), values))
    return [values[-1], *choose.sample(values, 2)]


def check(device, seed, steps):
    generator = np.random.default_rng(seed)
    hosts = [
        generator.integers(-9, 9, shape).astype(np.int32) for shape in random.Random(seed).sample(SHAPES, 3)
    ]
    arrays = on(device, *hosts)
    expected = program(seed, steps, np, *hosts)
    results = cw.jit(lambda *inputs: program(seed, steps, cw, *inputs))(*arrays)
    for actual, wanted in zip([*results, *arrays], [*expected, *hosts], strict=True):
        assert_same(actual, wanted)


PURE = [combine, combine, transpose, reshape, select]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.alternating
def test_arithmetic_and_views(device, seed):
    check(device, seed, PURE)


@pytest.mark.parametrize("seed", range(100, 112))
@pytest.mark.alternating
def test_with_writes(device, seed):
    check(device, seed, [*PURE, write, write])


@pytest.mark.parametrize("seed", range(200, 206))
def test_with_products(seed):
    check("cpu", seed, [*PURE, write, product])


@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.alternating
def test_with_reductions(device, seed):
    salt = sum(device.name.encode())
    check(
        device, 1000 * salt + seed, [*PURE, write, write, reduce, reduce, reduce, reduce, scan, join, scatter]
    )
