"""The convolution layer that the demo and the benchmark run, and how they check a result."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import crosswave as cw

IMAGE, FILTERS = (2, 130, 130, 4), (3, 3, 4, 320)


@cw.jit
def layer(x: Any, w: Any, bias: Any) -> tuple[Any, Any]:
    y = (cw.conv2d(x, w, out_dtype=np.float32) + bias).astype(np.float16)
    return y, y.transpose(0, 3, 1, 2)


def layer_inputs(generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    x, w, bias = (generator.standard_normal(shape) for shape in (IMAGE, FILTERS, FILTERS[3]))
    return x.astype(np.float16), w.astype(np.float16), bias.astype(np.float32)


def layer_reference(x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both results, from NumPy in float64."""
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), w.shape[:2], axis=(1, 2))
    y = np.einsum("nyxcij,ijcf->nyxf", windows, w.astype(np.float64), optimize=True) + bias
    return y, y.transpose(0, 3, 1, 2)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The worst element's error, over its size or a typical element's, whichever is larger. NaN spreads."""
    size = np.maximum(np.abs(expected), np.sqrt(np.mean(np.square(np.abs(expected)))))
    return float(np.max(np.abs(actual.astype(np.result_type(expected, np.float64)) - expected) / size))


def layer_error(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    return float(np.max([relative_error(*pair) for pair in zip(results, expected, strict=True)]))


def allowed_error(dtype: Any) -> float:
    """One unit in the last place of a half type. Wider results show the rounding of thousands of additions."""
    return float(ml_dtypes.finfo(dtype).eps) * (1 if np.dtype(dtype).itemsize == 2 else 256)
