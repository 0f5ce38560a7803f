"""NVIDIA's built-ins for early starts and integer sums. Without such a chip they are only compiled."""

import numpy as np
import pytest

import crosswave as cw

WORDS = np.zeros(4, np.int32)


@cw.kernel
def follow(y, x: cw.readonly):
    cw.nvidia.release_next_kernel()
    cw.nvidia.prefetch_span(x, 0, 4)
    cw.nvidia.wait_for_previous_kernel()
    y[cw.global_id(0)] = x[len(x) - 1 - cw.global_id(0)] + 1


@cw.kernel
def dots(out, a, b):
    i = cw.global_id(0)
    out[i] = cw.nvidia.integer_dot(cw.load_vector(a[i], 0, 4), cw.load_vector(b[i], 0, 4), 7)


def test_a_kernel_that_starts_early_takes_nothing_for_constant():
    text = follow.compile(WORDS, WORDS.copy(), target="sm_90").assembly
    assert "ld.global.nc" not in text
    assert text.index("griddepcontrol.wait") < text.index("ld.global")


def test_on_the_chip(device):
    if device.target.name != "sm_90":
        with pytest.raises(cw.Error, match="overlapping launches"):
            follow.compile(WORDS, WORDS.copy(), target=device.target.name)
        return
    x, y = (cw.array(np.arange(50_000), device=device) for _ in range(2))
    for _ in range(100):
        follow(y, x, ndrange=len(x))
        follow(x, y, ndrange=len(x))
    assert (x.numpy() == np.arange(50_000) + 200).all()

    numbers = np.random.default_rng(0).integers(0, 2**16, (2, 64, 4))
    for left, right in ((np.int8, np.uint8), (np.uint16, np.int8)):
        a, b, out = numbers[0].astype(left), numbers[1].astype(right), cw.empty(64, np.int32, device)
        dots(out, cw.array(a, device=device), cw.array(b, device=device), ndrange=64)
        assert (out.numpy() == (a.astype(int) * b).sum(1) + 7).all()


def test_integer_dot_names_what_it_cannot_take():
    with pytest.raises(cw.CompileError, match="four 8- or 16-bit integers"):
        dots.compile(WORDS, WORDS[None], WORDS[None].astype(np.int8), target="sm_80")
