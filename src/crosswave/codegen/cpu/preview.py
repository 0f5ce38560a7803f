"""Works out some of a wave's values ahead of it, to plan the loop over the waves."""

from collections.abc import Iterable

from crosswave import ir
from crosswave.codegen.cpu import arithmetic
from crosswave.codegen.cpu.arguments import ARGUMENTS, load_arguments
from crosswave.codegen.cpu.frame import Frame
from crosswave.codegen.cpu.guesses import PREDICATES
from crosswave.codegen.cpu.lanes import SimdFunction, int64
from crosswave.codegen.cpu.values import Values
from crosswave.codegen.llvm import Register
from crosswave.ir.uniformity import Uniformity

# Where `left - right` steps up to one of these, the outcome changes.
_THRESHOLDS = {"less": (0,), "less_equal": (1,), "equal": (0, 1), "not_equal": (0, 1)}


def _ancestry(kernel: ir.Kernel, values: Iterable[ir.Value]) -> list[ir.Operation]:
    """The operations that the values come from, in order."""
    wanted, operations = set(values), []
    for operation in reversed(list(kernel.body.walk())):
        if not wanted.isdisjoint(operation.results):
            operations.append(operation)
            wanted.update(operation.operands)
    return operations[::-1]


class Preview:
    """Of values that are `Uniformity.foreseeable`, for a wave whose first thread is `thread`."""

    def __init__(
        self,
        function: SimdFunction,
        kernel: ir.Kernel,
        uniformity: Uniformity,
        wanted: Iterable[ir.Value],
        group: Register,
        thread: Register,
    ) -> None:
        self.function = function
        self.values = values = Values(function, uniformity, Frame(kernel, kernel.group_size))
        self.alike = int64(-1)
        """Unsigned: for how many more threads every cut stays as it is."""
        self.holds = Register("i1", "true")
        """Whether the cuts have their shapes there. For the first thread alone, they always do."""
        for parameter, register in load_arguments(function, kernel, ARGUMENTS):
            values.define(parameter, [register])
        indices = {"thread_index": thread, "group_index": group}
        for operation in _ancestry(kernel, wanted):
            if operation.opcode in indices:
                values.define(operation.result, [indices[operation.opcode]])
            elif operation.result in uniformity.cuts:
                values.define(operation.result, [self._cut(operation)])
            else:
                values.define(operation.result, arithmetic.pure(values, operation, None))

    def __getitem__(self, value: ir.Value) -> Register:
        return self.values.held(value)[0]

    def _cut(self, operation: ir.Operation) -> Register:
        function, opcode = self.function, operation.opcode
        # The operation may lie in a branch that is not taken, where its operands' promises do not hold.
        left, right = (function.freeze(self.values.first(each)) for each in operation.operands)
        strides = [self.values.uniformity.shape(each).stride or 0 for each in operation.operands]
        if opcode in ("divide", "remainder"):
            return self._divide(operation, left, right)
        if opcode in PREDICATES:
            return self._compare(opcode, left, right, strides[0] - strides[1])
        # Where the two are equal, the one that moves counts as chosen.
        moving, fixed = (left, right) if strides[0] else (right, left)
        if opcode == "minimum":
            chosen = self._compare("less_equal", moving, fixed, sum(strides))
        else:
            chosen = self._compare("less_equal", fixed, moving, -sum(strides))
        self.holds = function.binary("and", self.holds, chosen)
        return function.select(chosen, moving, fixed)

    def _compare(self, opcode: str, left: Register, right: Register, step: int) -> Register:
        function = self.function
        difference = function.binary("sub", left, right)
        for threshold in _THRESHOLDS[opcode]:
            # Past a threshold this is negative, which as an unsigned number is no limit.
            pair = (int64(threshold - 1), difference) if step > 0 else (difference, int64(threshold))
            self._limit(function.binary("sub", *pair))
        return function.compare(f"icmp {PREDICATES[opcode]}", left, right)

    def _divide(self, operation: ir.Operation, dividend: Register, divisor: Register) -> Register:
        function = self.function
        is_natural = function.compare("icmp sge", dividend, int64(0))
        divisor = function.select(
            is_natural, function.call("llvm.smax.i64", "i64", divisor, int64(1)), int64(1)
        )
        remainder = function.binary("urem", dividend, divisor)
        self._limit(function.binary("sub", function.binary("sub", divisor, int64(1)), remainder))
        if operation.opcode == "remainder":
            return remainder
        return self.values.narrow(function.binary("udiv", dividend, divisor), operation.result.dtype)

    def _limit(self, threads: Register) -> None:
        self.alike = self.function.call("llvm.umin.i64", "i64", self.alike, threads)
