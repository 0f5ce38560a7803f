"""One array's diagonals and sums, two arrays' contraction, and the result's repeats, as primitives."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.graph import contractions, indexing, operations, reductions
from crosswave.graph.einsum.network import Labels, Network
from crosswave.graph.einsum.trees import Tree
from crosswave.graph.gradients.tropical import best_of
from crosswave.graph.nodes import Graph, Node, Number
from crosswave.kernels.gemm import SEMIRINGS

SUM_PRODUCT = "sum-product"
ADDITIONS: dict[str, np.ufunc] = {SUM_PRODUCT: np.add, "max-plus": np.maximum, "min-plus": np.minimum}
"""Each semiring's way to join two terms."""


class Labelled(NamedTuple):
    node: Node
    labels: Labels
    """One for each axis, all different."""


class Arithmetic(NamedTuple):
    semiring: str
    dtype: DType
    """Of the operands once promoted, and of the intermediates."""
    last_dtype: DType
    """Of the last step, which is wider if more is to be added to it."""
    spare_bytes: float = math.inf
    """What the memory limit leaves for a step to rearrange its operands."""


def zero(semiring: str, dtype: DType) -> Number:
    """The sum of no terms."""
    return Number(SEMIRINGS[semiring].zero(dtype))


def with_legs(graph: Graph, operand: Node, term: Labels, legs: Labels) -> Node:
    """A view with no axis of size 1, along the diagonal of each repeated label."""
    varying = [axis for axis, size in enumerate(operand.shape) if size != 1]
    if len(varying) < len(term):
        operand = operations.reshape(graph, operand, tuple(operand.shape[axis] for axis in varying))
    if len(legs) < len(varying):
        operand = operations.diagonal(graph, operand, tuple(legs.index(term[axis]) for axis in varying))
    return operand


def evaluate(
    graph: Graph, tree: Tree, values: dict[int, Labelled], due: Iterable[int], arithmetic: Arithmetic
) -> None:
    """Adds the values that are due to `values`, which starts with the operands, and drops those that they use up."""
    for value in due:
        dtype = arithmetic.last_dtype if value == tree.root else arithmetic.dtype
        kept = tree.labels[value]
        if value < tree.leaves:
            values[value] = _summed(
                graph, _promotable(graph, values[value], arithmetic), kept, dtype, arithmetic
            )
            continue
        left, right = (values.pop(child) for child in tree.children[value])
        labels = tree.network.open_legs if value == tree.root else _memory_order(left, right, kept)
        left, right = _promoted(graph, left, right, arithmetic.dtype)
        product = contractions.contract(
            graph, *left, *right, labels, dtype, arithmetic.semiring, arithmetic.spare_bytes
        )
        values[value] = Labelled(product, labels)


def arranged(graph: Graph, value: Labelled, labels: Labels) -> Node:
    """A view with the same labels in another order."""
    if value.labels == labels:
        return value.node
    return operations.transpose(graph, value.node, tuple(map(value.labels.index, labels)))


def as_output(graph: Graph, result: Node, network: Network, semiring: str) -> Node:
    """From the open legs to the output: it repeats along other labels, and is zero off a label's diagonal."""
    output, shape = network.output, network.shape
    firsts = [output.index(label) for label in output]
    varies = [first == axis and output[axis] in network.open_legs for axis, first in enumerate(firsts)]
    if not all(varies):
        result = operations.reshape(
            graph, result, [size if each else 1 for size, each in zip(shape, varies, strict=True)]
        )
        result = operations.broadcast_to(graph, result, shape)
    for axis, first in enumerate(firsts):
        if first != axis:
            positions = (_positions(graph, shape, each) for each in (first, axis))
            on_diagonal = operations.ufunc(graph, *positions, np.equal)
            off = operations.convert(graph, zero(semiring, result.dtype), result.dtype, "einsum")
            result = operations.where(graph, on_diagonal, result, off)
    return result


def _positions(graph: Graph, shape: tuple[int, ...], axis: int) -> Node:
    later_axes = (1,) * (len(shape) - axis - 1)
    return operations.reshape(graph, indexing.arange(graph, shape[axis]), (shape[axis], *later_axes))


def _promotable(graph: Graph, operand: Labelled, arithmetic: Arithmetic) -> Labelled:
    """Most casts can be left to the kernel that reads the operand, but not one that loses something."""
    dtype = arithmetic.dtype
    if dtypes.promote(operand.node.dtype, dtype) == dtype:
        return operand
    return operand._replace(node=operations.convert(graph, operand.node, dtype, "einsum"))


def _summed(
    graph: Graph, operand: Labelled, kept: frozenset[int], dtype: DType, arithmetic: Arithmetic
) -> Labelled:
    axes = tuple(axis for axis, label in enumerate(operand.labels) if label not in kept)
    if not axes:
        return operand
    if arithmetic.semiring == SUM_PRODUCT:
        total = reductions.reduce(graph, operand.node, axes, "sum", dtype)
    else:
        total = best_of(
            graph, operations.convert(graph, operand.node, dtype, "einsum"), axes, arithmetic.semiring
        )
    return Labelled(total, tuple(label for label in operand.labels if label in kept))


def _memory_order(left: Labelled, right: Labelled, kept: frozenset[int]) -> Labels:
    """The larger operand's labels keep their order and run fastest, so that it is read as the result is written."""
    smaller, larger = sorted((left, right), key=lambda each: each.node.view.size)
    order = [label for label in _slowest_first(smaller) if label not in larger.labels] + _slowest_first(
        larger
    )
    return tuple(label for label in order if label in kept)


def _slowest_first(value: Labelled) -> list[int]:
    strides = dict(zip(value.labels, value.node.view.strides, strict=True))
    return sorted(value.labels, key=lambda label: -abs(strides[label]))


def _promoted(graph: Graph, left: Labelled, right: Labelled, dtype: DType) -> tuple[Labelled, Labelled]:
    """Two narrow operands would be summed in their own type. Casting the smaller is enough to prevent that."""
    common = dtypes.promote(left.node.dtype, right.node.dtype)
    if common == dtype or (
        common != dtypes.BOOL and dtypes.accumulator_for(common) == dtypes.accumulator_for(dtype)
    ):
        return left, right
    if left.node.view.size <= right.node.view.size:
        return left._replace(node=operations.convert(graph, left.node, dtype, "einsum")), right
    return left, right._replace(node=operations.convert(graph, right.node, dtype, "einsum"))
