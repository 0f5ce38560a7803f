"""The autotuner: it times nothing unless asked, and its winner outlives the process's plans."""

import numpy as np
import pytest
from support.products import assert_product, random_array

import crosswave as cw
from crosswave.kernels.gemm import trials, tuning


@pytest.fixture
def timed(monkeypatch):
    """The contenders of each contest. They really run, and then the last is declared the fastest."""
    contests, seconds = [], trials.Trials.seconds

    def rigged(self, contenders):
        assert all(each > 0 for each in seconds(self, contenders))
        contests.append([launches[0].note for launches in contenders])
        return list(range(len(contenders), 0, -1))

    monkeypatch.setattr(trials.Trials, "seconds", rigged)
    monkeypatch.setattr(tuning, "_TRIED", 2)
    # Winners are kept apart from other tests', but not compiled code.
    signature, salt = tuning._signature, np.random.default_rng().bytes(8).hex()
    monkeypatch.setattr(tuning, "_signature", lambda product: signature(product) + salt)
    return contests


def scaled(a, b, scale):
    return cw.matmul(a[::-1], b) * scale


def test_a_winner_is_timed_once_on_request_and_then_remembered(device, timed):
    a, b = random_array((136, 72), cw.float16, seed=1), random_array((72, 200), cw.float16, seed=2)
    arguments = cw.array(a, device=device), cw.array(b, device=device), np.float32(2)
    function = cw.jit(scaled)
    (planned,) = function.plan(*arguments).launches
    assert not timed

    with cw.autotune():
        result = function(*arguments)
        cw.jit(scaled).plan(*arguments)
    (remembered,) = cw.jit(scaled).plan(*arguments).launches
    if device.simulated:  # Its times are not the chip's.
        assert not timed and remembered.note == planned.note
    else:
        assert timed == [[planned.note, remembered.note]] and remembered.note != planned.note

    a, b = a[::-1].astype(np.float64), b.astype(np.float64)
    assert_product(result.numpy().astype(np.float16), 2 * a @ b, 2 * abs(a) @ abs(b), np.float32)


def test_an_eager_product_is_tuned_though_it_has_run_before(timed):
    a = cw.array(random_array((72, 72), cw.float16, seed=3), device="cpu")
    before = (a @ a).numpy()
    with cw.autotune():
        np.testing.assert_array_equal((a @ a).numpy(), before)
    assert len(timed) == 1


def test_the_environment_can_ask(timed, monkeypatch):
    a = cw.array(random_array((72, 72), cw.float16, seed=4), device="cpu")
    monkeypatch.setenv("CROSSWAVE_AUTOTUNE", "1")
    cw.jit(lambda a: a @ a)(a)
    assert len(timed) == 1
    monkeypatch.setenv("CROSSWAVE_AUTOTUNE", "yes")
    with pytest.raises(cw.ArgumentError, match="CROSSWAVE_AUTOTUNE must be 0 or 1"):
        cw.jit(lambda a: a[1:] @ a)(a)


def test_nothing_is_timed_inside_a_capture(timed):
    a = cw.array(random_array((72, 72), cw.float16, seed=5), device="cpu")
    with cw.autotune(), a.device.capture():
        cw.jit(lambda a: a @ a)(a)
    assert not timed
