"""A convolution as a product of its image's patches.

The patches, or im2col matrix, are only a way of addressing the image: a pixel of the result and a tap of the window
each move down and across it. Summing over the taps against the filters is the convolution. Summing over the pixels
against the result's cotangent is the filters' gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from crosswave.dtypes import DType, promote
from crosswave.kernels.elementwise import plan_elementwise
from crosswave.kernels.gemm import Epilogue
from crosswave.kernels.gemm.matrices import Matrix, Stride, Strides, merged
from crosswave.kernels.gemm.problem import Allocate, Product
from crosswave.runtime import Launch, View
from crosswave.targets import Target


class Window(NamedTuple):
    """How a filter slides along one axis. Tap `t` of step `s` reads `s * stride + t * dilation - padding`."""

    taps: int
    steps: int
    stride: int
    dilation: int
    padding: int
    """It may be negative. At the far end there is as much as the steps need."""

    def is_inside(self, length: int) -> bool:
        last = (self.steps - 1) * self.stride + (self.taps - 1) * self.dilation - self.padding
        return self.padding <= 0 and last < length


@dataclass(frozen=True)
class Convolution:
    image: View
    """NHWC."""
    factor: View
    """The filters as HWCF, or for their gradient the cotangent as NHWF."""
    windows: tuple[Window, Window]
    groups: int
    is_gradient: bool

    @property
    def dtype(self) -> DType:
        return promote(self.image.dtype, self.factor.dtype)

    @property
    def channels(self) -> int:
        """In a group."""
        return self.image.shape[3] // self.groups

    @property
    def filters(self) -> int:
        """In a group."""
        return self.factor.shape[3] // self.groups

    @property
    def padded_axes(self) -> list[int]:
        return [axis for axis in (0, 1) if not self.windows[axis].is_inside(self.image.shape[1 + axis])]

    def digit(self, length: int, step: int) -> Stride:
        """One of the image's that moves neither down nor across."""
        return Stride(length, step, (0,) * len(self.padded_axes))

    def _spatial(self, axis: int, length: int, step: int) -> Stride:
        moves = tuple(step * (each == axis) for each in self.padded_axes)
        return Stride(length, step * self.image.strides[1 + axis], moves)

    @property
    def group(self) -> Stride:
        return self.digit(self.groups, self.channels * self.image.strides[3])

    @property
    def pixels(self) -> Strides:
        steps = (self._spatial(axis, each.steps, each.stride) for axis, each in enumerate(self.windows))
        return self.digit(self.image.shape[0], self.image.strides[0]), *steps

    @property
    def taps(self) -> Strides:
        taps = (self._spatial(axis, each.taps, each.dilation) for axis, each in enumerate(self.windows))
        return *taps, self.digit(self.channels, self.image.strides[3])

    @property
    def rows(self) -> Strides:
        return self.taps if self.is_gradient else self.pixels

    @property
    def depth(self) -> Strides:
        return self.pixels if self.is_gradient else self.taps

    @property
    def corner(self) -> int:
        """The offset of the first step's first tap, which may lie outside the image."""
        return -sum(
            each.padding * step for each, step in zip(self.windows, self.image.strides[1:], strict=False)
        )

    def patches(self, batch: Strides, rows: Strides, depth: Strides) -> Matrix:
        start = self.corner, *(-self.windows[axis].padding for axis in self.padded_axes)
        limits = tuple(self.image.shape[1 + axis] for axis in self.padded_axes)
        return Matrix(self.image, merged(batch), (merged(rows), merged(depth)), start, limits)


def product_of(a: Matrix, b: Matrix | None, epilogue: Epilogue, result: Callable[[View], Matrix]) -> Product:
    """`result` says how an array of the result's shape divides into batch, rows and columns."""
    inputs, outputs = (tuple(map(result, views)) for views in (epilogue.inputs, epilogue.outputs))
    return Product(a, b, epilogue.function, inputs, outputs, epilogue.scalars)


def _copied(element: Any) -> tuple[Any]:
    return (element,)


def _in_c_order(view: View, target: Target, allocate: Allocate) -> tuple[View, tuple[Launch, ...]]:
    if view.is_contiguous:
        return view, ()
    plain = allocate(view.shape, view.dtype)
    return plain, plan_elementwise(_copied, [plain], [view], [], target)


def with_plain_factor(
    problem: Convolution, target: Target, allocate: Allocate
) -> tuple[Convolution, tuple[Launch, ...]]:
    """The same problem with its second operand in C order, and the launches that put it so."""
    factor, launches = _in_c_order(problem.factor, target, allocate)
    return replace(problem, factor=factor), launches


def with_plain_image(
    problem: Convolution, target: Target, allocate: Allocate
) -> tuple[Convolution, tuple[Launch, ...]]:
    image, launches = _in_c_order(problem.image, target, allocate)
    return replace(problem, image=image), launches
