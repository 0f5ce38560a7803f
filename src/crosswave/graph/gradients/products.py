"""The gradient of a contraction is another contraction."""

import functools

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.graph import operations
from crosswave.graph.contractions import Contract, contract
from crosswave.graph.gradients import tropical
from crosswave.graph.gradients.rules import Gradients, Step, gradient_rule
from crosswave.graph.nodes import Elementwise, Node


def as_factor(step: Step) -> Node:
    """The cotangent in the operands' type, so that a product on the matrix cores has gradients on them too."""
    cotangent, dtype = step.cotangent, dtypes.promote(*(operand.dtype for operand in step.operands))
    if not dtypes.is_complex(dtype):
        cotangent = operations.real(step.graph, cotangent)
    is_cast = cotangent.primitive == Elementwise(cotangent.dtype.type)
    if dtype == dtypes.FLOAT16 and not (is_cast and cotangent.operands[0].dtype == dtype):
        return cotangent  # That of a mean would vanish in float16, though its sums would not.
    return operations.convert(step.graph, cotangent, dtype, "astype")


def gradient_type(operand: Node, *factors: Node) -> DType:
    """The operand's own, unless it is to keep only the real part."""
    common = functools.reduce(dtypes.promote, (factor.dtype for factor in factors))
    return common if dtypes.is_complex(common) and not dtypes.is_complex(operand.dtype) else operand.dtype


@gradient_rule(Contract)
def _contract(step: Step) -> Gradients:
    if step.primitive.semiring != "sum-product":
        return tropical.contraction_rule(step)
    cotangent = as_factor(step)
    return [_of_operand(step, cotangent, side) if step.wanted[side] else None for side in (0, 1)]


def _of_operand(step: Step, cotangent: Node, side: int) -> Node:
    graph, output = step.graph, step.primitive.output
    labels = step.primitive.left, step.primitive.right
    operand, other = step.operands[side], operations.conjugate(graph, step.operands[1 - side])
    mine, theirs = labels[side], labels[1 - side]
    # One matrix that serves a whole batch has its gradient summed over the batch by the product itself.
    shared = {
        label
        for label, stride in zip(mine, operand.view.strides, strict=True)
        if stride == 0 and label in theirs and label in output
    }
    kept = tuple(label for label in mine if label not in shared)
    dtype = gradient_type(operand, cotangent)
    gradient = contract(
        graph, cotangent, output, other, theirs, kept, dtype, spare_bytes=step.primitive.spare_bytes
    )
    shape = tuple(1 if label in shared else size for label, size in zip(mine, operand.shape, strict=True))
    return operations.reshape(graph, gradient, shape)
