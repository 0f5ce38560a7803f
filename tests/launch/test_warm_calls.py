"""A call that has been made before takes a shortcut, which must notice whatever has changed since."""

import weakref

import numpy as np
import pytest

import crosswave as cw

SHIFT = 0


def fill(out, value, scale: cw.constexpr = 1, *, extra=0.0):
    out[cw.global_id(0)] = value * scale + SHIFT + extra


def warmed(function, *arguments, **keywords):
    kernel = cw.kernel(function)
    for _ in range(3):
        kernel(*arguments, **keywords)
    assert kernel.__call__ != kernel._call
    return kernel


def test_every_change_of_argument_is_noticed(monkeypatch):
    out = cw.zeros(4, cw.float64, device="cpu")
    kernel = warmed(fill, out, 1, ndrange=4)

    def filled(*arguments, ndrange=4, **keywords):
        results = []
        for _ in range(3):
            np.from_dlpack(out)[:] = -1
            kernel(*arguments, ndrange=ndrange, **keywords)
            results.append(out.numpy().tolist())
        assert results[0] == results[1] == results[2]
        return results[0]

    assert filled(out, 2**40) == [2**40] * 4
    assert filled(out, 7, ndrange=2) == [7, 7, -1, -1]
    assert filled(out[::-2], 7, ndrange=[2]) == [-1, 7, -1, 7]
    assert filled(out, 7, scale=2) == [14] * 4
    assert filled(out, 7, scale=3) == [21] * 4
    assert filled(out, 7, extra=0.5) == [7.5] * 4
    assert filled(value=7, out=out) == [7] * 4
    monkeypatch.setitem(globals(), "SHIFT", 100)
    assert filled(value=7, out=out) == [107] * 4


def test_mistakes_are_still_named():
    out = np.zeros(4)
    kernel = warmed(fill, out, 1, ndrange=4)
    with pytest.raises(cw.ArgumentTypeError, match="multiple values"):
        kernel(out, 1, value=2, ndrange=4)
    with pytest.raises(cw.ArgumentTypeError, match="missing"):
        kernel(out, ndrange=4)
    with pytest.raises(cw.ArgumentError, match="does not fit"):
        kernel(out, 2**70, ndrange=4)
    with pytest.raises(cw.Error, match="not aligned"):
        kernel(np.zeros(33, np.uint8)[1:].view(np.float64), 1, ndrange=4)
    out.flags.writeable = False
    with pytest.raises(cw.ArgumentError, match="read-only"):
        kernel(out, 1, ndrange=4)


def test_overlap_is_still_refused():
    def copy(out, x: cw.readonly):
        out[0] = x[0]

    x = np.zeros(4)
    with pytest.raises(cw.ArgumentError, match="overlaps"):
        warmed(copy, np.zeros(4), x, ndrange=1)(x, x, ndrange=1)


def test_a_warm_kernel_is_still_traced():
    kernel = warmed(fill, cw.zeros(4, cw.float64, device="cpu"), 1, ndrange=4)

    @cw.jit
    def program(x):
        kernel(x, 5, ndrange=4)
        return x

    assert program(cw.zeros(4, cw.float64, device="cpu")).numpy().tolist() == [5] * 4


def test_a_graph_keeps_another_librarys_array_alive():
    out = np.zeros(4)
    kernel, alive = warmed(fill, out, 1, ndrange=4), weakref.ref(out)
    with cw.device("cpu").capture() as graph:
        kernel(out, 6, ndrange=4)
    del out
    graph.replay()
    assert alive().tolist() == [6] * 4


def test_tensors_that_change_in_place():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    out, other = torch.zeros(4, dtype=torch.float64), torch.zeros(8, dtype=torch.float64)
    kernel = warmed(fill, out, 1, ndrange=4)
    kernel(out.set_(other[::2]), 3, ndrange=4)
    assert other.tolist() == [3, 0] * 4
    for bad in (out.to_sparse(), out.to("meta"), out._neg_view(), out.requires_grad_()):
        with pytest.raises(cw.Error, match=r"cannot be shared|negation"):
            kernel(bad, 1, ndrange=4)


@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")
def test_numpy_arrays_that_change_in_place():
    def last(out, x):
        out[0] = x.shape[-1] * 1000 + x[(-1,) * x.ndim]

    out, x = np.zeros(1), np.arange(8, dtype=np.int32)
    kernel = warmed(last, out, x, ndrange=1)
    for name, value, expected in (
        ("shape", (2, 4), 4007),
        ("shape", (4, 2), 2007),
        ("dtype", np.int16, 4000),
    ):
        setattr(x, name, value)
        for _ in range(3):
            kernel(out, x, ndrange=1)
            assert out[0] == expected
