"""The attention kernel that AMD's matrix cores run for many queries, in both heights of tile."""

import numpy as np
import pytest
from support.attention import check_attention, normal

import crosswave as cw
from crosswave import llm


@pytest.fixture
def check(monkeypatch):
    """Attention on a chip with so many multiprocessors. Gives each launch's number of groups."""

    def run(chip, multiprocessors, *arrays, **options):
        device = cw.device(f"sim:{chip}")
        monkeypatch.setattr(device, "multiprocessors", multiprocessors)
        with device.count() as launches:
            check_attention(device, *arrays, **options)
        assert launches[0].kernel == "cw_prefill_attention"
        return [each.groups for each in launches]

    return run


@pytest.mark.parametrize(
    ("chip", "size"), [("gfx942", 128), ("gfx950", 64), ("gfx1100", 128), ("gfx1201", 64)]
)
def test_scores_that_keep_rising_or_fall_far(check, chip, size):
    """Weights are taken against an old peak until they grow large. These would overflow float16 many times over."""
    q, k, v = (normal(seed, (1, 300, 2, size), np.float16) for seed in range(3))
    q[..., 0] = np.where(np.arange(300) % 3, 8, -8)[:, None]
    k[..., 0] = np.linspace(-40, 40, 300)[:, None]
    assert check(chip, 1, q, k, v) == [2 * 2]
    assert check(chip, 1, q, k, v, causal=False, window=150) == [2 * 2]


@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100"])
def test_a_ring_with_compressed_keys_and_uneven_heads(check, chip):
    q = normal(0, (2, 45, 3, 56), cw.bfloat16)
    k, extra_k = (normal(seed, (2, 150, 1, 56), cw.bfloat16) for seed in (1, 2))
    v, extra_v = (normal(seed, (2, 150, 1, 40), cw.bfloat16) for seed in (3, 4))
    extra = llm.ExtraKeys(extra_k, extra_v, 3, np.array([150, 88], np.int32))
    position = np.array([4, 417], np.int32)
    assert check(chip, 100, q, k, v, position=position, ring=True, window=100, extra=extra) == [2 * 2]


@pytest.mark.parametrize("chip", ["gfx942", "gfx1201"])
def test_split_keys_in_the_order_of_the_chiplets(check, chip):
    q = normal(0, (2, 70, 6, 64), np.float16)
    k, v = (normal(seed, (2, 2100, 3, 64), np.float16) for seed in (1, 2))
    k[0, 70:], v[0, 70:] = np.nan, np.nan
    position, sinks = np.array([0, 2030], np.int32), normal(3, 6)
    groups, _ = check(chip, 100, q, k, v, position=position, sinks=sinks)
    assert groups == 2 * 3 * 2 * 2
