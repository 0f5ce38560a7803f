"""Lowers the operations that touch no memory: in scalars where the shapes allow, else in vectors."""

from collections.abc import Sequence

from crosswave import ir
from crosswave.codegen import scalar
from crosswave.codegen.cpu.lanes import Mask, SimdFunction, filled, int64, like
from crosswave.codegen.cpu.values import HALVES, Values, held_type
from crosswave.codegen.llvm import Register, literal, split_type, type_of
from crosswave.dtypes import BFLOAT16, FLOAT16, FLOAT64, DType, is_float, is_integer, is_signed, limits
from crosswave.ir.uniformity import LINEAR

_WRAPPING = {"add": "add", "subtract": "sub", "multiply": "mul", "shift_left": "shl"}


def pure(values: Values, operation: ir.Operation, mask: Mask) -> Sequence[Register]:
    operands = operation.operands
    stride = values.uniformity.shape(operation.result).stride
    if stride is None:
        return in_lanes(values, operation, mask)
    if all(map(values.uniformity.is_uniform, operands)):
        return _apply(values.function, operation, [values.held(operand) for operand in operands])
    if operation.opcode in LINEAR:
        first = _linear(values, operation)
        if not stride:
            return [values.narrow(first, operation.result.dtype)]
        settled = (
            values.uniformity.may_wrap(operation) and not values.uniformity.shape(operation.result).wraps
        )
        return [_unwrap(values, first, operation.result, stride) if settled else first]
    (result,) = _apply(values.function, operation, [[values.in_lane_zero(operand)] for operand in operands])
    return [values.widen(result, operation.result.dtype) if stride else result]


def in_lanes(values: Values, operation: ir.Operation, mask: Mask) -> Sequence[Register]:
    spread = [values.spread(operand) for operand in operation.operands]
    if operation.opcode in ("divide", "remainder") and is_integer(operation.result.dtype):
        return [_divide(values.function, operation, spread[0][0], spread[1][0], mask)]
    return _apply(values.function, operation, spread)


def shuffle(values: Values, operation: ir.Operation) -> Register:
    function = values.function
    value, source = operation.operands
    if values.uniformity.is_uniform(value):
        return values.held(value)[0]
    vector = function.freeze(values.spread(value)[0])
    uniform = values.uniformity.is_uniform(source)
    (lanes,) = values.held(source) if uniform else values.spread(source)
    lanes = function.binary("and", function.freeze(lanes), filled(lanes.type, function.lanes - 1))
    if uniform:
        return function.lane_of(vector, lanes)
    # LLVM knows this pattern for one permutation.
    sources = [function.extract(lanes, lane) for lane in range(function.lanes)]
    return function.pack([function.lane_of(vector, each) for each in sources])


def ballot(values: Values, operation: ir.Operation, mask: Mask) -> Register:
    function = values.function
    votes = function.restrict(mask, values.spread(operation.operands[0])[0])
    return function.cast("zext", function.bits(votes), "i64")


def _unwrap(values: Values, first: Register, value: ir.Value, stride: int) -> Register:
    """Of the numbers that wrap as `first` does, the one from which a wave can reach what the facts allow."""
    function = values.function
    least = int64(value.facts.low - abs(stride) * function.lanes)
    excess = values.narrow(function.binary("sub", first, least), value.dtype)
    return function.binary("add", function.cast("zext", excess, "i64"), least)


def _linear(values: Values, operation: ir.Operation) -> Register:
    """The result's `first`."""
    if operation.opcode == "select":
        return values.function.select(*(values.held(operand)[0] for operand in operation.operands))
    firsts = [values.first(operand) for operand in operation.operands]
    return firsts[0] if len(firsts) == 1 else values.function.binary(_WRAPPING[operation.opcode], *firsts)


def _apply(
    function: SimdFunction, operation: ir.Operation, operands: Sequence[Sequence[Register]]
) -> Sequence[Register]:
    """The operands are all scalars, or all vectors."""
    match operation.opcode:
        case "pack":
            return [element for (element,) in operands]
        case "extract":
            return [operands[0][operation.attributes["index"]]]
        case "select":
            (condition,), chosen, otherwise = operands
            return [function.select(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]
        case "bitcast":
            return function.reinterpret(operands[0], held_type(operation.result.dtype))
        case "convert" if operation.operands[0].dtype in HALVES or operation.result.dtype in HALVES:
            return [_convert_half(function, operation, operands[0][0])]
        case "convert" if is_float(operation.operands[0].dtype) and is_integer(operation.result.dtype):
            return [_truncate(function, operands[0][0], operation.operands[0].dtype, operation.result.dtype)]
    return [scalar.RULES[operation.opcode](function, operation, [register for (register,) in operands])]


def _truncate(function: SimdFunction, value: Register, source: DType, result: DType) -> Register:
    """LLVM's own saturating conversion takes a vector apart."""
    lanes = split_type(value.type)[1]
    least, greatest = limits(result)
    integer = function.cast("fptosi" if is_signed(result) else "fptoui", value, type_of(result, lanes))
    for predicate, bound, number in (("olt", least, least), ("oge", greatest + 1, greatest), ("uno", 0, 0)):
        beyond = function.compare(f"fcmp {predicate}", value, literal(source, bound, lanes))
        integer = function.select(beyond, literal(result, number, lanes), integer)
    return integer


def _convert_half(function: SimdFunction, operation: ir.Operation, value: Register) -> Register:
    source, result = operation.operands[0].dtype, operation.result.dtype
    narrow, wide, single = (like(value, element) for element in ("i16", "i32", "float"))
    if source == FLOAT16:
        return function.cast("fpext", function.cast("bitcast", value, like(value, "half")), single)
    if result == FLOAT16:
        return function.cast("bitcast", function.cast("fptrunc", value, like(value, "half")), narrow)
    if source == BFLOAT16:
        moved = function.binary("shl", function.cast("zext", value, wide), filled(wide, 16))
        return function.cast("bitcast", moved, single)
    # LLVM would make a call for each lane. Adding just under a half, and the last kept bit, rounds to even.
    bits = function.cast("bitcast", value, wide)
    odd = function.binary("and", function.binary("lshr", bits, filled(wide, 16)), filled(wide, 1))
    rounded = function.binary("add", bits, function.binary("add", odd, filled(wide, 0x7FFF)))
    quiet = function.binary("or", bits, filled(wide, 0x400000))
    chosen = function.select(function.compare("fcmp uno", value, value), quiet, rounded)
    return function.cast("trunc", function.binary("lshr", chosen, filled(wide, 16)), narrow)


def _divide(
    function: SimdFunction, operation: ir.Operation, dividend: Register, divisor: Register, mask: Mask
) -> Register:
    """Integer division or remainder of vectors, which must not trap for what an inactive lane holds."""
    dtype, known = operation.result.dtype, operation.operands[1]
    rule = scalar.RULES[operation.opcode]
    if isinstance(known, ir.Constant) and known.number > 0:
        return rule(function, operation, [dividend, divisor])
    if dtype.itemsize == 8:
        safe = function.select(mask, divisor, filled(divisor.type, 1)) if mask else divisor
        return rule(function, operation, [dividend, safe])
    # SIMD units cannot divide integers, but a float64 quotient of 32-bit numbers truncates correctly.
    to_float, to_integer = ("sitofp", "fptosi") if is_signed(dtype) else ("uitofp", "fptoui")
    floats = [function.cast(to_float, each, type_of(FLOAT64, function.lanes)) for each in (dividend, divisor)]
    quotient = function.cast(to_integer, function.binary("fdiv", *floats), dividend.type)
    if operation.opcode == "divide":
        return quotient
    return function.binary("sub", dividend, function.binary("mul", quotient, divisor))
