"""Writes the function that runs one wave: its control flow, its masks and its pauses at barriers.

Code runs only while some lane is active, so uniform operations need no mask. Where lanes part ways, those
that are set aside wait at a `_Meeting`, and when no lane is left, control passes to the innermost meeting at
which some may be waiting. Control flow on which the lanes agree is plain branches.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from crosswave import ir
from crosswave.codegen.cpu import arithmetic, guesses
from crosswave.codegen.cpu.arguments import ARGUMENTS, load_arguments
from crosswave.codegen.cpu.frame import ALIGNMENT, Frame, round_up
from crosswave.codegen.cpu.lanes import Mask, SimdFunction, int64
from crosswave.codegen.cpu.memory import Memory
from crosswave.codegen.cpu.values import FRAME, Values, Variable
from crosswave.codegen.llvm import Register, int32, zero
from crosswave.errors import CompileError
from crosswave.ir import opcodes
from crosswave.ir.uniformity import Uniformity

SHARED = Register("ptr", "%shared")
GROUP = Register("i32", "%group")
FIRST_THREAD = Register("i64", "%first_thread")
LIVE = Register("i32", "%live")
"""How many threads run, from the wave's first on."""

START = 0
"""The state of a wave that has not run. One that waits at a barrier has the barrier's number, from 1."""
FINISHED = -1

# A wave's private arrays beyond this go in its frame, because a thread's stack may be small.
_STACK_BYTES = 32 * 1024


@dataclass(eq=False)
class _Meeting:
    """A place that lanes jump to, and the variables in which they bring values."""

    block: str
    divergent: bool
    """Lanes may arrive at different times, and the first wait for the rest."""
    whole: bool
    """All the lanes that entered the construct come here, if any does."""
    mask: Variable | None
    """None if it is whole and every lane entered."""
    carried: dict[ir.Value, list[Variable]] = field(default_factory=dict)
    reached: bool = False


class Wave:
    """The function returns true if it must be called again: after a barrier, or without a failed guess."""

    def __init__(
        self,
        function: SimdFunction,
        kernel: ir.Kernel,
        uniformity: Uniformity,
        streamed: Collection[ir.Operation],
        cuts: Mapping[ir.Value, Register],
    ) -> None:
        """The caller works out each cut: as it would be in thread zero, if it has a stride."""
        self.cuts = cuts
        self.function = function
        self.kernel = kernel
        self.uniformity = uniformity
        self.frame = Frame(kernel, function.lanes)
        self.values = Values(function, uniformity, self.frame)
        self.memory = Memory(kernel, self.values, streamed)
        self.mask: Mask = None
        self.waiting = ["finish"]
        """The blocks at which lanes may be waiting, innermost last."""
        self.meetings: dict[tuple[ir.Operation, str], _Meeting] = {}
        self.resumptions: list[str] = []
        self.indices = {"thread_index": FIRST_THREAD, "group_index": GROUP}

    def write(self, ragged: bool) -> None:
        """Only a `ragged` wave may be short of threads."""
        function = self.function
        self._define_invariants()
        function.jump("dispatch")
        function.start("start")
        if ragged:
            self.mask = function.compare("icmp ult", function.steps("i32", 1), function.splat(LIVE))
        self._region(self.kernel.body)
        if not function.terminated:
            function.jump("finish")

        function.start("dispatch")
        if self.frame.suspending:
            blocks = enumerate(["start", *self.resumptions], START)
            cases = " ".join(f"i32 {state}, label %{block}" for state, block in blocks)
            function.terminate(f"switch {function.load('i32', FRAME)}, label %finish [{cases}]")
        else:
            function.jump("start")
        function.start("finish")
        if self.frame.suspending:
            function.store(int32(FINISHED), FRAME)
        function.terminate("ret i1 false")
        function.start("again")
        function.terminate("ret i1 true")

    def _define_invariants(self) -> None:
        """These come before the dispatch, so they are at hand wherever the wave resumes."""
        function, values, kernel = self.function, self.values, self.kernel
        for parameter, register in load_arguments(function, kernel, ARGUMENTS):
            values.define(parameter, [register])
        for pointer, offset in kernel.shared_layout()[0].items():
            values.define(pointer, [function.element(SHARED, "i8", int64(offset))])
        stack_bytes = 0
        for allocation in kernel.allocations("private"):
            size = round_up(max(allocation.attributes["size"], 1), 8) * function.lanes
            if self.frame.suspending or stack_bytes + size > _STACK_BYTES:
                address = function.element(FRAME, "i8", int64(self.frame.reserve(size)))
            else:
                address = function.allocate(f"[{size} x i8]", ALIGNMENT)
                stack_bytes += size
            values.define(allocation.result, [address])

    def _region(self, region: ir.Region) -> None:
        for operation in region.operations:
            if self.function.terminated:
                return
            if operation.opcode == "if":
                self._if(operation)
            elif operation.opcode in opcodes.LABELS:
                self._label(operation)
            elif operation.opcode == "return":
                self.function.jump(self.waiting[-1])
            elif operation.opcode in opcodes.JUMPS:
                self._arrive(
                    self.meetings[operation.attributes["label"], operation.opcode], operation.operands
                )
            elif operation in self.frame.suspending:
                self._barrier()
            elif operation.opcode == "prefetch":
                self.memory.prefetch(operation, self.mask)
            elif operation.opcode == "fence":
                self.function.do("fence seq_cst")
            elif operation.opcode not in ("allocate", "barrier", "wave_barrier"):
                registers = self._compute(operation)
                if operation.results:
                    self.values.define(operation.result, registers)

    def _compute(self, operation: ir.Operation) -> Sequence[Register]:
        opcode = operation.opcode
        if opcode in opcodes.PURE:
            if operation.result in self.cuts:
                return [self._cut(operation.result)]
            if operation.result in self.uniformity.guesses:
                return [guesses.checked(self.values, operation, self.mask, "again")]
            return arithmetic.pure(self.values, operation, self.mask)
        if opcode in ("load", "store"):
            return self.memory.transfer(operation, self.mask)
        if opcode in opcodes.MEMORY:
            return [self.memory.atomic(operation, self.mask)]
        if opcode == "shuffle":
            return [arithmetic.shuffle(self.values, operation)]
        if opcode == "ballot":
            return [arithmetic.ballot(self.values, operation, self.mask)]
        if opcode == "uniform":
            return self.values.in_active_lane(operation.operands[0], self.mask)
        if opcode in self.indices:
            return [self.indices[opcode]]
        trace = (operation.location,) if operation.location else ()
        remedy = "Choose it at compile time, for the targets that have it."
        raise CompileError(f"the CPU cannot run a GPU's `{opcode}` instruction", remedy, trace)

    def _cut(self, value: ir.Value) -> Register:
        if stride := self.uniformity.shape(value).stride:
            moved = self.function.binary("mul", FIRST_THREAD, int64(stride))
            return self.function.binary("add", self.cuts[value], moved)
        return self.cuts[value]

    def _if(self, operation: ir.Operation) -> None:
        function = self.function
        (condition,) = operation.operands
        taken, otherwise = operation.regions
        divergent = self.uniformity.splits(operation)
        end = self._open(operation, "joined", divergent, operation not in self.uniformity.leaky)
        if divergent:
            other = self._open(operation, "else", divergent=True, whole=False)
            (chosen,) = self.values.spread(condition)
            self._add_lanes(other, function.restrict(self.mask, function.invert(chosen)))
            self.mask = function.restrict(self.mask, chosen)
            function.require(function.any(self.mask), other.block)
        else:
            other = self._open(operation, "else", divergent=False, whole=True)
            function.require(self.values.held(condition)[0], other.block)
        other.reached = True
        self._branch(taken, end)
        self._close(other)
        self._branch(otherwise, end)
        self._close(end)

    def _branch(self, region: ir.Region, end: _Meeting) -> None:
        self._region(region)
        if not self.function.terminated:
            self._arrive(end, ())

    def _label(self, label: ir.Operation) -> None:
        (body,) = label.regions
        divergent, whole = self.uniformity.divergent, label not in self.uniformity.leaky
        end = self._open(label, "exit", (label, "exit") in divergent, whole, label.results)
        self.meetings[label, "exit"] = end
        if label.opcode == "loop":
            whole = whole and not self.uniformity.splits(label)
            top = self._open(label, "repeat", (label, "repeat") in divergent, whole, body.parameters)
            self.meetings[label, "repeat"] = top
            self._arrive(top, label.operands)
            self._close(top)
            if top.divergent:
                self._wait_at(top)
            self._region(body)
            if top.divergent:
                self.waiting.pop()
        else:
            self._region(body)
        self._close(end)

    def _open(
        self,
        construct: ir.Operation,
        name: str,
        divergent: bool,
        whole: bool,
        carried: Sequence[ir.Value] = (),
    ) -> _Meeting:
        function, values = self.function, self.values
        lasting = construct in self.frame.suspending
        meeting = _Meeting(function.fresh(name), divergent, whole, None)
        if self.mask or not whole:
            meeting.mask = values.variable(function.mask_type, lasting)
            values.write(meeting.mask, function.explicit(self.mask))
        for value in carried:
            meeting.carried[value] = [values.variable(type, lasting) for type in values.types(value)]
            # Otherwise what an earlier iteration left there would seem to be live.
            for variable in meeting.carried[value]:
                values.write(variable, Register(variable.type, "poison"))
        if divergent:
            self._wait_at(meeting)
        return meeting

    def _wait_at(self, meeting: _Meeting) -> None:
        self.waiting.append(meeting.block)
        if meeting.mask and not meeting.whole:
            self.values.write(meeting.mask, zero(self.function.mask_type))

    def _add_lanes(self, meeting: _Meeting, lanes: Register) -> None:
        if meeting.mask and not meeting.whole:
            if meeting.divergent:
                lanes = self.function.binary("or", self.values.read(meeting.mask), lanes)
            self.values.write(meeting.mask, lanes)

    def _arrive(self, meeting: _Meeting, operands: Sequence[ir.Value]) -> None:
        function, values = self.function, self.values
        meeting.reached = True
        self._add_lanes(meeting, function.explicit(self.mask))
        for (value, variables), operand in zip(meeting.carried.items(), operands, strict=True):
            for variable, register in zip(variables, values.shaped_like(operand, value), strict=True):
                if meeting.divergent and self.mask:
                    register = function.select(self.mask, register, values.read(variable))
                values.write(variable, register)
        function.jump(self.waiting[-1] if meeting.divergent else meeting.block)

    def _close(self, meeting: _Meeting) -> None:
        """Go on from a meeting with the lanes that have come to it."""
        function, values = self.function, self.values
        if meeting.divergent:
            self.waiting.pop()
        function.start(meeting.block)
        if not meeting.reached:
            function.jump(self.waiting[-1])
            return
        self.mask = values.read(meeting.mask) if meeting.mask else None
        if self.mask and meeting.divergent and not meeting.whole:
            function.require(function.any(self.mask), self.waiting[-1])
        for value, variables in meeting.carried.items():
            values.define(value, [values.read(variable) for variable in variables])

    def _barrier(self) -> None:
        function, values = self.function, self.values
        self.resumptions.append(function.fresh("resume"))
        function.store(int32(len(self.resumptions)), FRAME)
        saved = None
        if self.mask:
            saved = values.variable(function.mask_type, lasting=True)
            values.write(saved, self.mask)
        function.jump("again")
        function.start(self.resumptions[-1])
        self.mask = saved and values.read(saved)
