"""Writes a kernel's entry point, which runs a range of groups on one thread, wave after wave."""

from crosswave import ir
from crosswave.codegen.cpu.copies import FALSE, Copies
from crosswave.codegen.cpu.frame import ALIGNMENT, Frame, round_up
from crosswave.codegen.cpu.lanes import int64
from crosswave.codegen.cpu.preview import Preview
from crosswave.codegen.cpu.sweeps import Sweeps, ignores_groups
from crosswave.codegen.cpu.wave import START
from crosswave.codegen.llvm import Register, int32, zero
from crosswave.codegen.program import CPU_ENTRY, CPU_WORK
from crosswave.ir.uniformity import Uniformity

_FIRST, _END = Register("i32", "%first"), Register("i32", "%end")
_ENDLESS_WORK = 1 << 30


def write_module(kernel: ir.Kernel, wave_size: int) -> str:
    copies = Copies(kernel, wave_size, CPU_ENTRY, f"{_FIRST}, {_END}")
    function, waves = copies.caller, -(-kernel.group_size // wave_size)
    suspends = bool(Frame(kernel, wave_size).suspending)
    runner = Sweeps(copies) if ignores_groups(kernel) else Groups(copies, suspends)
    shared_bytes = round_up(kernel.shared_layout()[1], ALIGNMENT)
    size = shared_bytes + copies.frame_bytes * (waves if suspends else 1)
    if size:
        copies.shared = function.call("aligned_alloc", "ptr", int64(ALIGNMENT), int64(size))
        function.require(function.compare("icmp ne", copies.shared, zero("ptr")), "exhausted")
    runner.run(function.element(copies.shared, "i8", int64(shared_bytes)), _FIRST, _END)
    if size:
        function.call("free", "void", copies.shared)
    function.terminate("ret i32 0")
    function.start("exhausted")
    function.terminate("ret i32 1")

    opcodes = [operation.opcode for operation in kernel.body.walk()]
    work = _ENDLESS_WORK if "loop" in opcodes else waves * len(opcodes)
    copies.module.definitions.append(f"@{CPU_WORK} = constant i64 {work}")
    return str(copies.module)


class Groups:
    """Whole waves get a copy of their own, with no mask and with guesses, unless barriers outweigh that."""

    def __init__(self, copies: Copies, suspends: bool) -> None:
        self.copies, self.function, self.kernel = copies, copies.caller, copies.kernel
        self.suspends = suspends
        self.ragged = self.kernel.row is not None or self.kernel.group_size % self.function.lanes != 0
        self.plain = Uniformity(self.kernel, self.function.lanes)
        self.guessing = False
        if suspends:
            copies.write("wave", self.plain, self.ragged, inline=True)
            return
        guessed = Uniformity(self.kernel, self.function.lanes, guess=True)
        self.guessing = bool(guessed.guesses)
        copies.write("wave", guessed, ragged=False, inline=True)
        if self.guessing or self.ragged:
            copies.write("ragged_wave", self.plain, self.ragged, inline=False)

    def run(self, frames: Register, first: Register, end: Register) -> None:
        with self.function.counting(first, end) as group:
            run = self._take_turns if self.suspends else self._run_through
            run(frames, group, self._live_threads(group))

    def _first_thread(self, wave: Register) -> Register:
        function = self.function
        return function.binary("mul nuw nsw", function.cast("zext", wave, "i64"), int64(function.lanes))

    def _live_threads(self, group: Register) -> Register:
        function, row, size = self.function, self.kernel.row, self.kernel.group_size
        if row is None:
            return int32(size)
        known = Preview(function, self.kernel, self.plain, [row.remaining], group, int64(0))
        return function.cast(
            "trunc", function.call("llvm.umin.i64", "i64", known[row.remaining], int64(size)), "i32"
        )

    def _run_through(self, frame: Register, group: Register, live: Register) -> None:
        function, copies, lanes = self.function, self.copies, int32(self.function.lanes)
        whole = function.binary("udiv", live, lanes)
        with (
            function.only_if(function.compare("icmp ne", whole, int32(0))),
            function.counting(int32(0), whole) as wave,
        ):
            first = self._first_thread(wave)
            failed = copies.call("wave", frame, group, first, live)
            if self.guessing:
                with function.only_if(copies.unlikely(failed)):
                    copies.call("ragged_wave", frame, group, first, live)
        if self.ragged:
            excess = function.binary("urem", live, lanes)
            with function.only_if(function.compare("icmp ne", excess, int32(0))):
                copies.call("ragged_wave", frame, group, self._first_thread(whole), live)

    def _take_turns(self, frames: Register, group: Register, live: Register) -> None:
        """Each round takes every wave to its next barrier or to its end."""
        function, lanes = self.function, self.function.lanes
        frame_type = f"[{self.copies.frame_bytes} x i8]"
        waves = function.binary("udiv", function.binary("add", live, int32(lanes - 1)), int32(lanes))
        with function.counting(int32(0), waves) as wave:
            function.store(int32(START), function.element(frames, frame_type, wave))
        unfinished = function.allocate("i1", 1)
        function.jump("round")
        function.start("round")
        function.store(FALSE, unfinished)
        with function.counting(int32(0), waves) as wave:
            frame = function.element(frames, frame_type, wave)
            waits = self.copies.call("wave", frame, group, self._first_thread(wave), live)
            function.store(function.binary("or", function.load("i1", unfinished), waits), unfinished)
        function.require(function.invert(function.load("i1", unfinished)), "round")
