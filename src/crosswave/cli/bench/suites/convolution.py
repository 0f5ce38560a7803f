"""Every distinct layer of ResNet-50 with its bias and ReLU, some gradients, and depthwise layers, beside PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import crosswave as cw
from crosswave.cli import workloads
from crosswave.cli.bench.jobs import Bench, Contest, Job
from crosswave.dtypes import FLOAT16, FLOAT32, DType

_INPUT_SETS = 3
_PASSES = ("forward", "image gradient", "filter gradient")
_CHECKED_FILTERS = 2


class _Layer(NamedTuple):
    """Padded so that only the stride changes the side. PyTorch always gets filters as FHWC, which cuDNN wants."""

    side: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        stride = f" stride {self.stride}" if self.stride > 1 else ""
        change = "depthwise" if self.groups > 1 else f"to {self.filters}"
        return f"{self.window}x{self.window}{stride} on {self.side}x{self.side}x{self.channels} {change}"

    def shapes(self, count: int) -> tuple[tuple[int, ...], ...]:
        """Of the image, the filters and the result."""
        side = self.side // self.stride
        filters = self.filters, self.window, self.window, self.channels // self.groups
        return (count, self.side, self.side, self.channels), filters, (count, side, side, self.filters)

    def convolve(self, x: Any, w: Any) -> Any:
        return cw.conv2d(x, w.transpose(1, 2, 3, 0), self.stride, self.window // 2, groups=self.groups)


def _resnet_layers() -> list[_Layer]:
    """As torchvision has them: the first block of a stage strides in its 3x3 layer and in its shortcut."""
    layers = [_Layer(224, 3, 64, 7, stride=2)]
    side, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        smaller = side // stride
        layers += [
            _Layer(side, channels, width, 1),
            _Layer(side, width, width, 3, stride),
            _Layer(smaller, width, 4 * width, 1),
            _Layer(side, channels, 4 * width, 1, stride),
            _Layer(smaller, 4 * width, width, 1),
            _Layer(smaller, width, width, 3),
        ]
        side, channels = smaller, 4 * width
    return list(dict.fromkeys(layers))


_QUICK = (_Layer(28, 128, 128, 3), _Layer(14, 1024, 256, 1), _Layer(56, 144, 144, 3, groups=144))
_OTHERS = (
    _Layer(224, 3, 64, 7, stride=2),
    _Layer(56, 64, 64, 3),
    _Layer(14, 256, 256, 3),
    _Layer(28, 256, 256, 3, stride=2),
    _Layer(112, 96, 96, 3, stride=2, groups=96),
    _Layer(14, 384, 384, 7, groups=384),
)


def jobs(bench: Bench) -> Iterator[Job]:
    for order in ("HWCF",) if bench.quick else ("HWCF", "FHWC"):
        for layer in _resnet_layers():
            yield Job(
                f"{layer}, {order}", partial(_fused, bench, layer, order), f"ResNet-50, {order} filters"
            )
    for layer in _QUICK if bench.quick else _QUICK + _OTHERS:
        for which, name in enumerate(_PASSES):
            if layer.groups > 1 or name != "forward":
                group = "depthwise" if layer.groups > 1 else "ResNet-50, gradients"
                yield Job(f"{layer}, {name}", partial(_contest, bench, layer, which), group)


def _batch(bench: Bench) -> tuple[int, DType]:
    return (8, FLOAT32) if bench.on_cpu else (64, FLOAT16)


def _fused(bench: Bench, layer: _Layer, order: str) -> Contest:
    """With bias and ReLU. `order` is how Crosswave's filters lie in memory."""
    count, dtype = _batch(bench)
    image, filters, result = shapes = layer.shapes(count)

    def draw() -> list[cw.Array]:
        fhwc = bench.random(filters, dtype)
        hwcf = fhwc.transpose(1, 2, 3, 0)
        own = hwcf.copy() if order == "HWCF" else hwcf
        return [bench.random(image, dtype), own, fhwc, bench.random([layer.filters], dtype)]

    inputs = [draw() for _ in range(_INPUT_SETS)]

    @cw.jit
    def ours(x: Any, w: Any, _: Any, bias: Any) -> Any:
        sums = cw.conv2d(x, w, layer.stride, layer.window // 2, out_dtype=FLOAT32)
        return cw.maximum(sums + bias, 0).astype(dtype)

    def error(results: list[cw.Array]) -> float:
        x, _, w, bias = inputs[0]
        sums = _reference(layer, 0, x[-1:].numpy(), w.numpy(), np.empty((1, *result[1:])))
        return workloads.relative_error(results[0][-1:].numpy(), np.maximum(sums + bias.numpy(), 0))

    peers = partial(_fused_peers, bench, layer)
    return bench.jitted(ours, inputs, error, peers, flops=_flops(shapes), downloads=False)


def _fused_peers(bench: Bench, layer: _Layer, torch: Any) -> dict[str, Callable[..., Any]]:
    geometry = [layer.stride] * 2, [layer.window // 2] * 2, [1, 1], 1

    def call(function: Any, arrange: Any, x: Any, _: Any, w: Any, bias: Any) -> Any:
        return function(arrange(x), arrange(w), bias, *geometry)

    functions = {"conv2d, relu_": lambda *arguments: torch.conv2d(*arguments).relu_()}
    if not bench.on_cpu:
        fused = "miopen_convolution_relu" if bench.on_amd else "cudnn_convolution_relu"
        functions[fused] = getattr(torch, fused)
    return {
        name + layout: partial(call, function, arrange)
        for name, function in functions.items()
        for layout, arrange in _arrangements(bench).items()
    }


def _arrangements(bench: Bench) -> dict[str, Callable[[Any], Any]]:
    """Ways to give PyTorch an array, by their names' ends. MIOpen may be at its best on NCHW, copied untimed."""
    found: dict[str, Callable[[Any], Any]] = {"": lambda tensor: tensor.permute(0, 3, 1, 2)}
    if bench.on_amd:
        found[", NCHW"] = cache(lambda tensor: tensor.permute(0, 3, 1, 2).contiguous())
    return found


def _flops(shapes: tuple[tuple[int, ...], ...]) -> int:
    _, filters, result = shapes
    return 2 * math.prod(result[:3]) * math.prod(filters)


def _contest(bench: Bench, layer: _Layer, which: int) -> Contest:
    count, dtype = _batch(bench)
    shapes = layer.shapes(count)
    inputs = [[bench.random(shape, dtype) for shape in shapes] for _ in range(_INPUT_SETS)]

    @cw.jit
    def ours(x: Any, w: Any, cotangent: Any) -> Any:
        result, pull = cw.vjp(layer.convolve, x, w)
        return (result, *pull(cotangent))[which]

    def error(results: list[np.ndarray]) -> float:
        expected = _reference(layer, which, *(each.numpy() for each in inputs[0]))
        return workloads.relative_error(results[0][: len(expected)], expected)

    return bench.jitted(
        ours,
        inputs,
        error,
        lambda torch: {
            "torch" + layout: partial(_in_torch, torch, layer, which, arrange)
            for layout, arrange in _arrangements(bench).items()
        },
        flops=_flops(shapes),
    )


def _in_torch(torch: Any, layer: _Layer, which: int, arrange: Any, *tensors: Any) -> Any:
    x, w, cotangent = map(arrange, tensors)
    geometry = [layer.stride] * 2, [layer.window // 2] * 2, [1, 1], False, [0, 0], layer.groups
    if which == 0:
        return torch.ops.aten.convolution(x, w, None, *geometry)
    return torch.ops.aten.convolution_backward(
        cotangent, x, w, None, *geometry, [which == 1, which == 2, False]
    )


def _reference(layer: _Layer, which: int, x: np.ndarray, w: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    """The first image, or the first few filters, from NumPy in float64."""
    is_depthwise = layer.groups > 1
    if which == 2:
        w, cotangent = w[:_CHECKED_FILTERS], cotangent[..., :_CHECKED_FILTERS]
        x = x[..., :_CHECKED_FILTERS] if is_depthwise else x
    else:
        x, cotangent = x[:1], cotangent[:1]
    x, w, cotangent = (each.astype(np.float64) for each in (x, w, cotangent))
    margin = layer.window // 2
    x = np.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    y, of_x, of_w = np.zeros_like(cotangent), np.zeros_like(x), np.zeros_like(w)
    for row, column in np.ndindex(w.shape[1:3]):
        seen = np.s_[:, row : row + layer.side : layer.stride, column : column + layer.side : layer.stride]
        tap = w[:, row, column]
        if which == 0:
            y += x[seen] * tap.T if is_depthwise else x[seen] @ tap.T
        elif which == 1:
            of_x[seen] += cotangent * tap.T if is_depthwise else cotangent @ tap
        else:
            products = np.tensordot(cotangent, x[seen], ([0, 1, 2], [0, 1, 2]))
            of_w[:, row, column] = products.diagonal()[:, None] if is_depthwise else products
    return (y, of_x[:, margin : margin + layer.side, margin : margin + layer.side], of_w)[which]
