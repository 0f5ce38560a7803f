"""Convolutions, by the algorithm that was asked for or that fits."""

from crosswave.errors import UnsupportedError
from crosswave.graph.contractions import Contract
from crosswave.graph.convolutions import Conv2d
from crosswave.graph.expressions import Body
from crosswave.graph.lowering.elementwise import epilogue_of
from crosswave.graph.lowering.planner import Planner, Rule
from crosswave.graph.lowering.products import lower_contraction
from crosswave.graph.stages import Stage
from crosswave.kernels import convolution
from crosswave.kernels.convolution import Convolution
from crosswave.kernels.gemm.matrices import length_of, merged
from crosswave.targets import Target

_MOST_UNFOLDED_BYTES = 8 << 30


def _choose(problem: Convolution, target: Target) -> str:
    is_pointwise = all(window.taps == 1 for window in problem.windows) and not problem.padded_axes
    skips_pixels = len(merged(problem.pixels)) > 1 and convolution.can_map(problem, target)
    if is_pointwise and problem.groups == 1 and not skips_pixels:
        return "gemm"  # The image is its own matrix of patches.
    # With fewer filters in a group, a tile would be mostly empty. The CPU's tiles stop at the matrix's edge.
    fewest = 3 if target.backend == "cpu" else 8
    has_speed_to_spare = (
        problem.groups == 1 and problem.dtype.itemsize <= 2 and target.matrix_instruction(problem.dtype)
    )
    return "implicit-gemm" if problem.filters >= fewest or has_speed_to_spare else "direct"


def _require_room(problem: Convolution) -> None:
    size = length_of((*problem.pixels, problem.group, *problem.taps)) * problem.image.dtype.itemsize
    if size > _MOST_UNFOLDED_BYTES:
        raise UnsupportedError(
            f"conv2d: the algorithm 'gemm' cannot serve the image {problem.image.shape}, whose patches would take "
            f"{size / 2**30:.1f} GiB, as its limit is {_MOST_UNFOLDED_BYTES >> 30}; use 'implicit-gemm' or 'auto'"
        )


def _conv2d(planner: Planner, stage: Stage, body: Body) -> None:
    assert stage.head is not None
    primitive = stage.head.primitive
    image, factor = map(planner.placed, stage.operands)
    problem = Convolution(image, factor, primitive.windows, primitive.groups, primitive.is_gradient)
    if primitive.algorithm == "gemm":
        _require_room(problem)
    algorithm = _choose(problem, planner.target) if primitive.algorithm == "auto" else primitive.algorithm
    if algorithm == "gemm":
        _unfold_and_multiply(planner, stage, body, problem)
        return
    if algorithm == "implicit-gemm":
        plan = convolution.plan_implicit_gemm
    else:
        plan = convolution.plan_depthwise if convolution.is_depthwise(problem) else convolution.plan_direct
    epilogue = epilogue_of(planner, stage, body, stage.head.shape)
    planner.add(plan(problem, epilogue, planner.target, planner.multiprocessors, planner.builder.empty))


def _unfold_and_multiply(planner: Planner, stage: Stage, body: Body, problem: Convolution) -> None:
    patches, launches = convolution.plan_unfolding(problem, planner.target, planner.builder.empty)
    planner.add(launches)
    if launches:
        # In the order of the patches, so that the two make plain matrices.
        problem, launches = convolution.with_plain_factor(problem, planner.target, planner.builder.empty)
        planner.add(launches)
    factor = problem.factor
    grouped = factor.reshape((*factor.shape[:3], problem.groups, problem.filters))
    assert grouped is not None
    pixels, taps = "npq", "rsc"
    depth, rows = (pixels, taps) if problem.is_gradient else (taps, pixels)
    labels = Contract(tuple(f"{pixels}g{taps}"), tuple(f"{depth}gf"), tuple(f"{rows}gf"))
    lower_contraction(planner, stage, body, patches, grouped, labels)


RULES: dict[type | None, Rule] = {Conv2d: _conv2d}
