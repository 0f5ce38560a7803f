"""Contractions of two arrays, and matrix products as one case of them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.errors import ArgumentError, ArgumentTypeError
from crosswave.graph import nodes
from crosswave.graph.nodes import Graph, Node, Number, Operand
from crosswave.graph.operations import assign, broadcast_shapes, convert, reshape, ufunc, where
from crosswave.kernels.gemm import SEMIRINGS

Labels = tuple[Hashable, ...]


@dataclass(frozen=True)
class Contract(nodes.Contraction):
    """Summed over the labels that `output` lacks, in the accumulator's type, and rounded once to the node's.

    No label repeats within one array, and each is in at least two of the three.
    """

    left: Labels
    right: Labels
    output: Labels
    semiring: str = "sum-product"
    spare_bytes: float = math.inf
    """What a memory limit leaves for rearranging the operands."""


def contract(
    graph: Graph,
    a: Node,
    a_labels: Sequence[Hashable],
    b: Node,
    b_labels: Sequence[Hashable],
    output_labels: Sequence[Hashable],
    dtype: DType,
    semiring: str = "sum-product",
    spare_bytes: float = math.inf,
) -> Node:
    """The operands may have any strides and types. The result is C-ordered."""
    if not SEMIRINGS[semiring].is_ordinary and dtypes.is_complex(common_dtype(a, b)):
        raise ArgumentTypeError(f"{semiring} needs an order, which complex numbers lack; use real arrays")
    sizes = dict(zip((*a_labels, *b_labels), (*a.shape, *b.shape), strict=True))
    primitive = Contract(tuple(a_labels), tuple(b_labels), tuple(output_labels), semiring, spare_bytes)
    shape = tuple(sizes[label] for label in output_labels)
    if not (dtypes.is_float8(a.dtype) and dtypes.is_float8(b.dtype) and SEMIRINGS[semiring].is_ordinary):
        a, b = widened(graph, a), widened(graph, b)
    return graph.add(primitive, [a, b], shape, dtype)


def scaled(
    graph: Graph,
    result: Node,
    out: Node | None,
    alpha: Operand | None,
    beta: Operand | None,
    operation: str,
) -> Node:
    """`alpha * result + beta * out`, in the result's type. An absent `alpha` is one, and an absent `beta` zero."""
    for name, factor in (("alpha", alpha), ("beta", beta)):
        if isinstance(factor, Node) and factor.shape:
            raise ArgumentError(f"{operation}: {name} must be a scalar, not an array of shape {factor.shape}")
    if alpha is not None:
        result = ufunc(graph, result, alpha, np.multiply)
    if beta is None:
        return result
    if out is None:
        raise ArgumentError(f"{operation}: beta scales what out holds, so it needs out=")
    earlier = convert(graph, out, result.dtype, operation)
    if isinstance(beta, Node):
        # It may turn out to be zero, and then a NaN in `out` must not spread. Numbers stay, for its gradient.
        counts = ufunc(graph, beta, ufunc(graph, earlier, np.isfinite), np.logical_or)
        earlier = where(graph, counts, earlier, Number(0))
    return ufunc(graph, result, ufunc(graph, earlier, beta, np.multiply), np.add)


def matmul(
    graph: Graph,
    a: Operand,
    b: Operand,
    out: Operand | None = None,
    alpha: Operand | None = None,
    beta: Operand | None = None,
    out_dtype: Any = None,
) -> Node | None:
    """`alpha * a @ b + beta * out`, rounded once. An absent `alpha` is one, and an absent `beta` is zero."""
    if not isinstance(a, Node) or not isinstance(b, Node) or not a.shape or not b.shape:
        shapes = " and ".join(str(getattr(each, "shape", ())) for each in (a, b))
        raise ArgumentError(
            f"matmul: each operand needs an axis, but the shapes are {shapes}; use * for scalars"
        )
    if isinstance(out, Number):
        raise ArgumentTypeError(f"matmul: out must be an array, not {out.value!r}")
    common = common_dtype(a, b)
    dtype = result_dtype(common, out, out_dtype)
    is_scaled = alpha is not None or beta is not None
    result = _product(graph, a, b, dtypes.accumulator_for(common) if is_scaled else dtype)
    if out is not None and out.shape != result.shape:
        raise ArgumentError(
            f"matmul: {a.shape} by {b.shape} gives the shape {result.shape}, but out has {out.shape}"
        )
    if is_scaled:
        result = convert(graph, result, dtypes.promote(result.dtype, dtype), "matmul")
        result = scaled(graph, result, out, alpha, beta, "matmul")
    if not dtypes.is_complex(dtype) and (dtypes.is_complex(common) or dtypes.is_complex(result.dtype)):
        raise ArgumentTypeError(f"matmul: a complex result does not fit {dtype}; give it a complex type")
    if out is None:
        return convert(graph, result, dtype, "matmul")
    assign(graph, out, result)
    return None


def common_dtype(a: Node, b: Node) -> DType:
    """As in NumPy, products of 8-bit floats are float32."""
    common = dtypes.promote(a.dtype, b.dtype)
    return dtypes.FLOAT32 if dtypes.is_float8(common) else common


def widened(graph: Graph, x: Node) -> Node:
    """bfloat16 holds every 8-bit float, and has matrix instructions."""
    return convert(graph, x, dtypes.BFLOAT16, "astype") if dtypes.is_float8(x.dtype) else x


def result_dtype(common: DType, out: Node | None, out_dtype: Any) -> DType:
    if out_dtype is None:
        return common if out is None else out.dtype
    dtype = dtypes.as_dtype(out_dtype)
    if out is not None and out.dtype != dtype:
        raise ArgumentTypeError(f"matmul: out holds {out.dtype}, but out_dtype is {dtype}; give only one")
    return dtype


def _product(graph: Graph, a: Node, b: Node, dtype: DType) -> Node:
    # A vector has no rows on the left and no columns on the right.
    rows = ("row",) if len(a.shape) > 1 else ()
    columns = ("column",) if len(b.shape) > 1 else ()
    depths = a.shape[-1], b.shape[-1 - len(columns)]
    if depths[0] != depths[1]:
        raise ArgumentError(
            f"matmul: the shapes {a.shape} and {b.shape} do not match: the summed axes have sizes "
            f"{depths[0]} and {depths[1]}"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ArgumentError(f"matmul: the batch axes of {a.shape} and {b.shape} cannot be broadcast together")

    def labelled(x: Node, own: Labels) -> tuple[Node, Labels]:
        """Batch axes are labelled from the end, and those that would be broadcast are dropped."""
        kept = [axis for axis in range(-len(x.shape[:-2]), 0) if x.shape[axis - 2] == batch[axis]]
        shape = (*(batch[axis] for axis in kept), *x.shape[-2:])
        return x if shape == x.shape else reshape(graph, x, shape), (*kept, *own)

    left, right = labelled(a, (*rows, "depth")), labelled(b, ("depth", *columns))
    return contract(graph, *left, *right, (*range(-len(batch), 0), *rows, *columns), dtype)
