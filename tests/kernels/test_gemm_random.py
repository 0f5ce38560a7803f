"""Products of random sizes, types, strides and alignments, written into views whose surroundings must survive."""

import os

import numpy as np
import pytest
from support.products import assert_product, poison_results, random_array
from support.tensors import convolve

import crosswave as cw

SEEDS = range(int(os.environ.get("CROSSWAVE_TEST_SEEDS", 2)))
DTYPES = [cw.float16, cw.float16, cw.bfloat16, cw.bfloat16, cw.float32, cw.float64]


def random_length(generator, largest):
    unit = generator.choice([1, 4, 8, 8, 64])
    return int(unit * generator.integers(1, max(largest // unit, 1) + 1))


def embed(generator, values, device):
    """`values` as a view into a larger array of NaN, with permuted, stepped and offset axes. Gives both."""
    order = generator.permutation(values.ndim) if generator.random() < 0.5 else np.arange(values.ndim)
    is_tidy = generator.random() < 0.6
    index, lengths = [], []
    for length in np.take(values.shape, order):
        step = 1 if is_tidy else int(generator.choice([1, 1, 2, -1]))
        margin = int(generator.choice([0, 8] if is_tidy else [0, 1, 2]))
        end = margin + int(length) * abs(step)
        index.append(
            slice(margin, end, step) if step > 0 else slice(end - 1, margin - 1 if margin else None, -1)
        )
        lengths.append(end + margin)
    host = np.full(lengths, np.nan, values.dtype)
    host[tuple(index)] = values.transpose(order)
    whole = cw.array(host, device=device)
    return whole[tuple(index)].transpose(np.argsort(order).tolist()), whole


def wide(values):
    return values.astype(np.float64)


@pytest.mark.parametrize("seed", SEEDS)
def test_matmul(device, seed):
    generator = np.random.default_rng(seed)
    largest = 200 if device.simulated or device == "cpu" else int(generator.choice([200, 1500]))
    rows, columns, depth = (random_length(generator, largest) for _ in range(3))
    batch = tuple(generator.integers(1, 4, generator.integers(0, 3)).tolist())
    dtype = generator.choice(DTYPES)
    out_dtype = dtype if generator.random() < 0.5 else generator.choice(DTYPES)
    a = random_array((*batch, rows, depth), dtype, generator)
    b = random_array((*batch[generator.integers(0, 3) :], depth, columns), dtype, generator)
    beta = float(generator.choice([0, 0.5]))
    old = random_array((*batch, rows, columns), out_dtype, generator)
    out, whole = embed(generator, old if beta else np.full_like(old, np.nan), device)

    cw.matmul(embed(generator, a, device)[0], embed(generator, b, device)[0], out=out, alpha=2, beta=beta)

    expected = 2 * wide(a) @ wide(b) + beta * wide(old)
    scale = 2 * abs(wide(a)) @ abs(wide(b)) + abs(wide(old))
    sums = np.float64 if dtype == out_dtype == cw.float64 else np.float32
    assert_product(out.numpy(), expected, scale, sums)
    assert np.isnan(wide(whole.numpy())).sum() == whole.size - out.size


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.alternating
def test_conv2d(device, seed):
    generator = np.random.default_rng(seed)
    window, stride, dilation = (tuple(generator.integers(1, 4, 2).tolist()) for _ in range(3))
    padding = tuple(
        map(tuple, (generator.integers(0, 3, (2, 2)) * generator.integers(0, 2, (2, 1))).tolist())
    )
    groups, dtype = int(generator.choice([1, 1, 2, 3])), generator.choice(DTYPES)
    channels, filters = random_length(generator, 24), random_length(generator, 80)
    image = (int(generator.integers(1, 3)), *generator.integers(7, 20, 2).tolist(), groups * channels)
    x = random_array(image, dtype, generator)
    w = random_array((*window, channels, groups * filters), dtype, generator)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    expected = convolve(x, w, **options)
    order = generator.permutation(4).tolist()

    def in_two_layouts(x, w):
        y = cw.conv2d(x, w, **options)
        return y, y.transpose(order)

    operands = embed(generator, x, device)[0], embed(generator, w, device)[0]
    poison_results(device, expected.size)
    plain, permuted = cw.jit(in_two_layouts)(*operands)
    assert_product(
        plain.numpy(), expected, convolve(abs(x), abs(w), **options), np.result_type(dtype, np.float32)
    )
    np.testing.assert_array_equal(wide(permuted.numpy()), wide(plain.numpy()).transpose(order))
