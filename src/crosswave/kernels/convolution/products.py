"""The three ways to hand a convolution of any groups to the GEMM engine."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import crosswave.lang as cw
from crosswave.kernels.convolution.mapped import MappedPatches, can_map
from crosswave.kernels.convolution.problem import Convolution, product_of, with_plain_factor, with_plain_image
from crosswave.kernels.convolution.shallow import is_shallow, plan_shallow
from crosswave.kernels.gemm import Epilogue, direct, planner
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS, Matrix, Stride, Strides, length_of, merged, regroup
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.problem import Allocate
from crosswave.kernels.gemm.tensor_maps import MappedOperand
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target

_LEAST_WORK_TO_REORDER = 1 << 28
"""In multiply-adds. Less would not pay for another launch."""


def _is_worth_reordering(problem: Convolution, target: Target) -> bool:
    """Where channels lie apart, as in NCHW, each element would be loaded by itself, and once for every tap."""
    image = problem.image
    patches = length_of((*problem.pixels, problem.group, *problem.taps))
    return (
        target.backend != "cpu"
        and image.strides[3] != 1
        and problem.channels * image.dtype.itemsize % WIDEST_ACCESS == 0
        and patches >= 2 * image.size
        and patches * problem.filters >= _LEAST_WORK_TO_REORDER
        and not image.overlaps_itself()
    )


def _factor_digits(problem: Convolution) -> tuple[Stride, Stride, Strides]:
    """The group, the filter in it, and the depth."""
    view = problem.factor
    depth = merged([Stride(*pair) for pair in zip(view.shape[:3], view.strides, strict=False)])
    step = view.strides[3]
    return Stride(problem.groups, problem.filters * step), Stride(problem.filters, step), depth


def _factor_matrix(problem: Convolution) -> Matrix:
    group, filters, depth = _factor_digits(problem)
    return Matrix(problem.factor, merged([group]), (merged([filters]), depth))


def plan_implicit_gemm(
    problem: Convolution, epilogue: Epilogue, target: Target, multiprocessors: int, allocate: Allocate
) -> tuple[Launch, ...]:
    """A tiled product for each group, whose loader gathers the patches."""
    if is_shallow(problem, epilogue, target):
        return plan_shallow(problem, epilogue, target, multiprocessors)
    copies: tuple[Launch, ...] = ()
    if _is_worth_reordering(problem, target):
        problem, copies = with_plain_image(problem, target, allocate)
    patches = problem.patches((problem.group,), problem.rows, problem.depth)
    if can_map(problem, target):
        patches = replace(patches, mapper=partial(MappedPatches.of, problem))
        # The filters are small beside the image, and a gradient meets them back to front.
        # A cotangent is large, and is copied only along with the image.
        may_copy = bool(copies) or not problem.is_gradient
        if may_copy and not MappedOperand.can_address(_factor_matrix(problem)):
            problem, more = with_plain_factor(problem, target, allocate)
            copies += more

    def result(view: View) -> Matrix:
        rows, batch, columns = regroup(view, (length_of(problem.rows), problem.groups, problem.filters))
        return Matrix(view, batch, (rows, columns))

    product = product_of(patches, _factor_matrix(problem), epilogue, result)
    return *copies, *planner.plan(product, target, multiprocessors, allocate)


def plan_direct(
    problem: Convolution, epilogue: Epilogue, target: Target, multiprocessors: int, allocate: Allocate
) -> tuple[Launch, ...]:
    """With no tiles: a work-item sums one row for a few neighbouring filters, in registers."""
    group, filters, depth = _factor_digits(problem)
    held = max(count for count in range(1, direct.MOST_COLUMNS + 1) if problem.filters % count == 0)
    rows, blocks = length_of(problem.rows), problem.filters // held
    patches = problem.patches((*problem.rows, problem.group, problem.digit(blocks, 0)), (), problem.depth)
    batch = merged([Stride(rows, 0), group, Stride(blocks, held * filters.step)])
    factor = Matrix(problem.factor, batch, (merged([Stride(held, filters.step)]), depth))

    def result(view: View) -> Matrix:
        batch, columns = regroup(view, (rows * problem.groups * blocks, held))
        return Matrix(view, batch, ((), columns))

    return direct.plan(product_of(patches, factor, epilogue, result), target, multiprocessors, allocate)


@kernel
def unfold(out: Any, patches: Operand, run: Annotated[int, cw.constexpr]) -> None:
    pixel, tap, channel = cw.global_id(0), cw.global_id(1), run * cw.global_id(2)
    elements = patches.at_batch(pixel).load((tap, channel), run)
    cw.store_vector(out, (pixel, tap, channel), elements, aligned=True)


def plan_unfolding(
    problem: Convolution, target: Target, allocate: Allocate
) -> tuple[View, tuple[Launch, ...]]:
    """The patches as an array, whose axes are three of pixels, the group, and three of taps."""
    digits = (*problem.pixels, problem.group, *problem.taps)
    shape = tuple(digit.length for digit in digits)
    if not problem.padded_axes:
        window = problem.image.restrided(shape, tuple(digit.step for digit in digits), problem.corner)
        if not window.overlaps_itself():
            return window, ()
    array = allocate(shape, problem.image.dtype)
    matrix = problem.patches(problem.pixels, digits[3:-1], digits[-1:])
    run = 1 if target.backend == "cpu" or matrix.along == 0 else matrix.run()
    out = array.reshape((length_of(matrix.batch), *matrix.shape))
    assert out is not None
    ndrange = *out.shape[:2], out.shape[2] // run
    return array, prepare_call(unfold, out, matrix.operand(run), run, target=target, ndrange=ndrange).launches
