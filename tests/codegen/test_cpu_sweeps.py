"""On the CPU, a kernel that ignores its groups runs a row at a time, in waves that start where its stores align."""

import os
import platform
import random
import runpy

import numpy as np
import pytest

import crosswave as cw

POISON = -7


@cw.kernel
def differences(out, x):
    i, j = cw.global_id(0), cw.global_id(1)
    if j > 0:
        out[i, j] = x[i, min(j + 1, x.shape[1] - 1)] - x[i, j - 1]


def check_differences(rows, length, shift, dtype, group=None):
    x = np.random.default_rng(length).integers(0, 100, (rows, length)).astype(dtype)
    whole = np.full((rows + 1, length + 67), POISON, dtype)
    expected = whole.copy()
    following = np.minimum(np.arange(2, length + 1), length - 1)
    expected[:rows, shift + 1 : shift + length] = x[:, following] - x[:, :-1]
    differences(whole[:rows, shift : shift + length], x, ndrange=x.shape, group=group)
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize(("dtype", "group"), [(np.int8, None), (np.float32, (1, 100)), (np.float64, None)])
def test_every_start_and_length(dtype, group):
    for length in (2, 15, 16, 17, 191, 192, 256, 257, 700, 40_001):
        for shift in (0, 1, 7, 15, 33):
            check_differences(3, length, shift, dtype, group)


def random_source(seed):
    """A function of `i`, `j` and two run-time numbers, which tests and bends its indices as stencils do."""
    pick = random.Random(seed).choice

    def bound():
        return pick(["0", "1", "40", "n", "n - 2", "k", "i", "x[0] % 64", "n // 2"])

    def index(depth=2):
        if not depth:
            return pick(["j", "j", "j - 1", "j + 3", "n - j", "j - k", "2 * j"])
        forms = [
            "{}",
            "{}",
            "min({}, {})",
            "max({}, {})",
            "({}) + {}",
            "({}) % (n + 1)",
            "({}) // n",
            "({}) % k",
        ]
        return pick(forms).format(index(depth - 1), bound())

    def condition():
        usual = f"{index(1)} {pick(['<', '<=', '>', '>=', '==', '!='])} {bound()}"
        return pick([usual, usual, f"0 < j < {bound()}", "x[j] % 3 == 0"])

    lines = ["total = 0"]
    for _ in range(3):
        lines += [f"if {condition()}:", f"    total += x[{index()}] + {index()}"]
        lines += pick(
            [
                [],
                ["else:", f"    out[i, j] += {index()}"],
                ["    for q in range(-1, 2):", "        total += x[j + q]"],
            ]
        )
    lines.append("out[i, j] += total")
    return "def body(out, x, i, j, n, k):\n" + "".join(f"    {line}\n" for line in lines)


@cw.kernel
def each_place(out, x, n, k, body: cw.constexpr):
    body(out, x, cw.global_id(0), cw.global_id(1), n, k)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CROSSWAVE_TEST_SEEDS", "4"))))
def test_random_cuts_agree_with_python(seed, tmp_path):
    (tmp_path / "body.py").write_text(random_source(seed))
    body = runpy.run_path(str(tmp_path / "body.py"))["body"]
    x = np.random.default_rng(seed).integers(0, 1000, 5000)
    for n, k in ((5, 3), (70, 1), (300, 45), (530, 200)):
        expected, actual = np.zeros((2, 2, n + 1), np.int64)
        for i, j in np.ndindex(2, n):
            body(expected, x, i, j, n, k)
        each_place(actual, x, n, k, body, ndrange=(2, n))
        np.testing.assert_array_equal(actual, expected)


def test_a_result_that_bypasses_the_cache():
    check_differences(5, 500_001, 3, np.float64)


def test_a_kernel_that_asks_about_its_group_keeps_it():
    @cw.kernel
    def places(out, ask: cw.constexpr):
        out[cw.global_id(0)] = ask(cw.global_id(0))

    numbers = np.arange(1000)
    for ask, expected in (
        (lambda i: cw.local_id(0), numbers % 256),
        (lambda i: cw.group_id(0), numbers // 256),
        (lambda i: cw.wave_sum(1) * 0 + cw.lane_id(), numbers % cw.device("cpu").target.wave_size),
        (lambda i: i % 256 + i // 16, numbers % 256 + numbers // 16),
    ):
        out = np.full(1001, POISON)[1:]
        places(out, ask, ndrange=1000)
        np.testing.assert_array_equal(out, expected)


def test_an_index_that_is_never_computed_cannot_trap():
    @cw.kernel
    def guarded(out, count, parts):
        if parts > 0:
            out[cw.global_id(0) + count // parts] = 1

    out = np.zeros(1000)
    guarded(out, 10, 0, ndrange=500)
    guarded(out, 10, 2, ndrange=500)
    assert np.flatnonzero(out).tolist() == list(range(5, 505))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 assembly")
def test_only_an_array_that_is_not_read_bypasses_the_cache():
    @cw.kernel
    def double(out, x, in_place: cw.constexpr):
        i = cw.global_id(0)
        out[i] = 2 * (out[i] if in_place else x[i])

    x = np.zeros(4, np.float32)
    assert ["movnt" in double.compile(x, x, in_place).assembly for in_place in (False, True)] == [True, False]
