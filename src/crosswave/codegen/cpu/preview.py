"""Works out a few of one thread's values ahead of its wave, to plan the loop over the waves."""

from crosswave import ir
from crosswave.codegen.cpu import arithmetic
from crosswave.codegen.cpu.arguments import ARGUMENTS, load_arguments
from crosswave.codegen.cpu.lanes import SimdFunction
from crosswave.codegen.cpu.values import held_constant
from crosswave.codegen.llvm import Register, int32
from crosswave.ir import opcodes

_INDICES = ("thread_index", "group_index")


def _ancestry(kernel: ir.Kernel, value: ir.Value) -> tuple[list[ir.Operation], set[ir.Value]]:
    """The operations that a value comes from, in order, and what they use that no operation gives."""
    wanted, operations = {value}, []
    for operation in reversed(list(kernel.body.walk())):
        if not wanted.isdisjoint(operation.results):
            operations.append(operation)
            wanted.difference_update(operation.results)
            wanted.update(operation.operands)
    return operations[::-1], {each for each in wanted if not isinstance(each, ir.Constant)}


def can_preview(kernel: ir.Kernel, value: ir.Value) -> bool:
    """Whether it is safe to compute, even for a thread that would never come to it."""
    operations, sources = _ancestry(kernel, value)
    return sources.issubset(kernel.body.parameters) and all(map(_is_harmless, operations))


def _is_harmless(operation: ir.Operation) -> bool:
    if operation.opcode in ("divide", "remainder"):
        divisor = operation.operands[1]
        return isinstance(divisor, ir.Constant) and divisor.number > 0
    return operation.opcode in opcodes.PURE or operation.opcode in _INDICES


def preview(
    function: SimdFunction, kernel: ir.Kernel, value: ir.Value, group: Register, thread: int = 0
) -> Register:
    known = {parameter: [register] for parameter, register in load_arguments(function, kernel, ARGUMENTS)}
    indices = dict(zip(_INDICES, (int32(thread), group), strict=True))

    def held(each: ir.Value) -> list[Register]:
        return [held_constant(each)] if isinstance(each, ir.Constant) else known[each]

    for operation in _ancestry(kernel, value)[0]:
        if operation.opcode in indices:
            known[operation.result] = [indices[operation.opcode]]
        else:
            operands = [held(each) for each in operation.operands]
            known[operation.result] = list(arithmetic.apply(function, operation, operands))
    return held(value)[0]
