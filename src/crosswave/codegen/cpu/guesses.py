"""Computes a value in the shape that was guessed for it, and leaves for another block if the guess is wrong."""

from crosswave import ir
from crosswave.codegen.cpu import arithmetic
from crosswave.codegen.cpu.lanes import Mask, int64
from crosswave.codegen.cpu.values import Values
from crosswave.codegen.llvm import Register
from crosswave.dtypes import BOOL, DType, limits
from crosswave.ir import opcodes

PREDICATES = {"equal": "eq", "not_equal": "ne", "less": "slt", "less_equal": "sle"}
_FEW = 16


def checked(values: Values, operation: ir.Operation, mask: Mask, failed: str) -> Register:
    result = operation.result
    stride = values.uniformity.shape(result).stride or 0
    if operation.opcode in opcodes.COMPARISONS and all(
        _suits_scalars(values, each) for each in operation.operands
    ):
        return _comparison(values, operation, failed)
    return _from_lanes(values, arithmetic.in_lanes(values, operation, mask)[0], result, stride, failed)


def _suits_scalars(values: Values, value: ir.Value) -> bool:
    return value.dtype.itemsize < 8 or values.uniformity.is_modest(value)


def _exact_first(values: Values, value: ir.Value, failed: str) -> Register:
    """Lane 0's number, from which the others step without wrapping."""
    shape = values.uniformity.shape(value)
    if not shape.wraps:
        return values.first(value)
    first = values.widen(values.in_lane_zero(value), value.dtype)
    values.function.require(_fits(values, first, shape.stride or 0, value.dtype), failed)
    return first


def _fits(values: Values, first: Register, stride: int, dtype: DType) -> Register:
    """Whether no lane's number wraps."""
    function = values.function
    reach = stride * (function.lanes - 1)
    least, greatest = limits(dtype)
    least, greatest = least - min(reach, 0), greatest - max(reach, 0)
    if least > greatest:
        return Register("i1", "false")
    return function.compare("icmp ule", function.binary("sub", first, int64(least)), int64(greatest - least))


def _is_seldom_negative(comparison: ir.Operation) -> bool:
    """Whether it asks if a number is negative that can be only a little so, as in a stencil."""
    number, bound = comparison.operands
    is_zero = isinstance(bound, ir.Constant) and bound.number == 0
    return comparison.opcode == "less" and is_zero and number.facts.low >= -_FEW


def _comparison(values: Values, operation: ir.Operation, failed: str) -> Register:
    """The lanes agree unless the uniform bound falls among their numbers."""
    function, opcode = values.function, operation.opcode
    left, right = (_exact_first(values, each, failed) for each in operation.operands)
    left_stride, right_stride = (values.uniformity.shape(each).stride or 0 for each in operation.operands)
    # The difference `left - right` runs from `lowest` to `lowest + span`.
    reach = (left_stride - right_stride) * (function.lanes - 1)
    span = abs(reach)
    lowest = function.binary("add", function.binary("sub", left, right), int64(min(reach, 0)))
    if _is_seldom_negative(operation):
        # A known outcome also removes the arithmetic of a negative index.
        function.require(function.compare("icmp sge", lowest, int64(0)), failed)
        return Register("i1", "false")
    start, count = {"less": (-span, span), "less_equal": (1 - span, span)}.get(opcode, (-span, span + 1))
    function.require(
        function.compare("icmp uge", function.binary("sub", lowest, int64(start)), int64(count)), failed
    )
    return function.compare(f"icmp {PREDICATES[opcode]}", left, right)


def _from_lanes(values: Values, vector: Register, result: ir.Value, stride: int, failed: str) -> Register:
    function = values.function
    vector = function.freeze(vector)
    if result.dtype == BOOL:
        everywhere = function.all(vector)
        function.require(function.binary("or", everywhere, function.invert(function.any(vector))), failed)
        return everywhere
    narrow = function.extract(vector, 0)
    function.require(function.all(function.compare("icmp eq", vector, function.ramp(narrow, stride))), failed)
    if not stride:
        return narrow
    first = values.widen(narrow, result.dtype)
    if result.dtype.itemsize < 8:
        function.require(_fits(values, first, stride, result.dtype), failed)
    return first
