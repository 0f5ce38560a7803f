"""Whole rows to and from their blocks."""

from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm import Epilogue
from crosswave.kernels.gemm.epilogue import TileEpilogue
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.results import epilogue_argument, finish
from crosswave.kernels.quantised.weights import StoredWeights, Weights
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Target


@kernel
def dequantise_rows(
    weights: Weights,
    numbers: Annotated[Any, cw.readonly],
    epilogue: TileEpilogue,
    width: Annotated[int, cw.constexpr],
) -> None:
    """With `numbers`, it gives the rows that they name, and zeros for any that the weights lack."""
    matrix, place, position = cw.global_id(0), cw.global_id(1), cw.global_id(2) * width
    row = place if numbers is None else int(numbers[place])
    values = cw.vector(*(np.float32(0),) * width)
    if 0 <= row < weights.blocks.shape[1]:
        values = weights.run(weights.blocks[matrix, row], position // RUN, position % RUN, width).values()
    finish(epilogue, values, matrix, place, position)


def plan_dequantise(
    weights: StoredWeights, numbers: View | None, epilogue: Epilogue, target: Target
) -> tuple[Launch, ...]:
    matrices, rows, depth = weights.shape
    shape = matrices, rows if numbers is None else numbers.size, depth
    width = 1 if target.backend == "cpu" or depth % RUN else 4
    arguments = weights.argument(), numbers, epilogue_argument(epilogue, shape, width), width
    ndrange = *shape[:2], covering(depth, width)
    return prepare_call(dequantise_rows, *arguments, target=target, ndrange=ndrange).launches


@kernel
def quantise_q8_0(blocks: Any, values: Annotated[Any, cw.readonly]) -> None:
    """Each has a row for each block. It rounds as ggml does: by the reciprocal, with ties away from zero."""
    number = cw.global_id(0)
    elements = cw.load_vector(values, (number, 0), 32).astype(np.float32)
    scale = max(*map(abs, elements)) / 127
    reciprocal = 1 / scale if scale != 0 else scale
    cw.store_vector(blocks, (number, 0), cw.bitcast(np.float16(scale), np.uint8), aligned=True)
    for place in range(len(elements)):
        scaled = cw.rounded_multiply(np.float32(values[number, place]), reciprocal)
        whole = np.trunc(scaled)
        blocks[number, 2 + place] = np.int32(whole + np.trunc(2 * (scaled - whole)))
