"""Writes a kernel's entry point, which runs a range of groups on one thread, wave after wave."""

from crosswave import ir
from crosswave.codegen.cpu.arguments import ARGUMENTS, argument_layout
from crosswave.codegen.cpu.frame import ALIGNMENT, Frame, round_up
from crosswave.codegen.cpu.lanes import ATTRIBUTES, SimdFunction, int64, new_module
from crosswave.codegen.cpu.memory import STREAMING, moves_pointers
from crosswave.codegen.cpu.preview import preview
from crosswave.codegen.cpu.sweeps import Alignment, find_alignment, ignores_groups
from crosswave.codegen.cpu.values import FRAME
from crosswave.codegen.cpu.wave import FIRST_THREAD, GROUP, LIVE, SHARED, START, Wave
from crosswave.codegen.llvm import Register, int32
from crosswave.codegen.program import CPU_ENTRY, CPU_WORK
from crosswave.ir.uniformity import Uniformity

_NULL = Register("ptr", "null")
_FALSE = Register("i1", "false")
_FIRST, _END = Register("i32", "%first"), Register("i32", "%end")
_ENDLESS_WORK = 1 << 30
# For a kernel of up to this many operations, a call is much of what a short row costs.
_MOST_INLINED = 300


class Groups:
    def __init__(self, kernel: ir.Kernel, wave_size: int) -> None:
        self.kernel = kernel
        self.wave_size = wave_size
        self.waves = -(-kernel.group_size // wave_size)
        self.module = new_module()
        self.arguments = f"ptr noalias readonly dereferenceable({max(argument_layout(kernel)[1], 1)})"
        self.frame_bytes = 0
        self.guessing = False
        self.ragged = kernel.row is not None or kernel.group_size % wave_size != 0
        self.sweeps = ignores_groups(kernel)
        self.alignment: Alignment | None = None
        self.streaming = _FALSE
        self.shared = self.frames = _NULL
        header = f"define i32 @{CPU_ENTRY}({self.arguments} {ARGUMENTS.name}, {_FIRST}, {_END})"
        self.function = SimdFunction(self.module, f"{header} {ATTRIBUTES}", wave_size)

    def write(self) -> str:
        function = self.function
        suspends = bool(Frame(self.kernel, self.wave_size).suspending)
        self._write_waves(suspends)
        shared_bytes = round_up(self.kernel.shared_layout()[1], ALIGNMENT)
        size = shared_bytes + self.frame_bytes * (self.waves if suspends else 1)
        if size:
            self.shared = function.call("aligned_alloc", "ptr", int64(ALIGNMENT), int64(size))
            function.require(function.compare("icmp ne", self.shared, _NULL), "exhausted")
        self.frames = function.element(self.shared, "i8", int64(shared_bytes))
        if self.kernel.row and self.sweeps:
            self._sweep_rows(self.kernel.row)
        else:
            with function.counting(_FIRST, _END) as group:
                run = self._take_turns if suspends else self._run_through
                run(group, self._live_threads(group))
        if size:
            function.call("free", "void", self.shared)
        function.terminate("ret i32 0")
        function.start("exhausted")
        function.terminate("ret i32 1")
        self.module.definitions.append(f"@{CPU_WORK} = constant i64 {self._work()}")
        return str(self.module)

    def _write_waves(self, suspends: bool) -> None:
        """Whole waves get a copy of their own, with no mask and with guesses, unless barriers outweigh that."""
        plain = Uniformity(self.kernel, self.wave_size)
        if suspends:
            self._write_wave("wave", plain, "alwaysinline", self.ragged)
            return
        guessed = Uniformity(self.kernel, self.wave_size, guess=True)
        if self.sweeps and (alignment := find_alignment(self.kernel, guessed)):
            self.alignment, guessed = alignment, alignment.uniformity
            plain = Uniformity(self.kernel, self.wave_size, aligned=False)
        self.guessing = bool(guessed.guesses)
        self._write_wave("wave", guessed, "alwaysinline", ragged=False)
        if self.guessing or self.ragged:
            is_small = self.sweeps and self._work() <= _MOST_INLINED * self.waves
            self._write_wave("ragged_wave", plain, "alwaysinline" if is_small else "noinline", self.ragged)

    def _write_wave(self, name: str, uniformity: Uniformity, inlining: str, ragged: bool) -> None:
        # A pointer that waits in the frame would be a second way to the same memory.
        own = "ptr" if moves_pointers(self.kernel) else "ptr noalias"
        memory = f"{self.arguments} {ARGUMENTS.name}, {own} {SHARED.name}, {own} {FRAME.name}"
        parameters = f"{memory}, {STREAMING}, {GROUP}, {FIRST_THREAD}, {LIVE}"
        header = f"define internal i1 @{name}({parameters}) {inlining} {ATTRIBUTES}"
        streamed = self.alignment.streamed if self.alignment and not ragged else ()
        wave = Wave(SimdFunction(self.module, header, self.wave_size), self.kernel, uniformity, streamed)
        wave.write(ragged)
        self.frame_bytes = max(self.frame_bytes, round_up(wave.frame.size, ALIGNMENT))

    def _call(self, name: str, frame: Register, group: Register, first: Register, stop: Register) -> Register:
        """Run the wave that starts at the thread `first`. Those from `stop` on are not live."""
        function = self.function
        live = function.cast(
            "trunc", function.binary("sub", function.cast("zext", stop, "i64"), first), "i32"
        )
        arguments = ", ".join(map(str, (ARGUMENTS, self.shared, frame, self.streaming, group, first, live)))
        return function.compute("i1", f"call i1 @{name}({arguments})")

    def _first_thread(self, wave: Register) -> Register:
        function = self.function
        return function.binary("mul nuw nsw", function.cast("zext", wave, "i64"), int64(self.wave_size))

    def _live_threads(self, group: Register) -> Register:
        function, row, size = self.function, self.kernel.row, self.kernel.group_size
        if row is None:
            return int32(size)
        remaining = preview(function, self.kernel, row.remaining, group)
        return function.cast("trunc", function.call("llvm.umin.i64", "i64", remaining, int64(size)), "i32")

    def _run_through(self, group: Register, live: Register) -> None:
        function, lanes = self.function, int32(self.wave_size)
        whole = function.binary("udiv", live, lanes)
        with (
            function.only_if(function.compare("icmp ne", whole, int32(0))),
            function.counting(int32(0), whole) as wave,
        ):
            first = self._first_thread(wave)
            failed = self._call("wave", self.frames, group, first, live)
            if self.guessing:
                with function.only_if(function.call("llvm.expect.i1", "i1", failed, _FALSE)):
                    self._call("ragged_wave", self.frames, group, first, live)
        if self.ragged:
            with function.only_if(
                function.compare("icmp ne", function.binary("urem", live, lanes), int32(0))
            ):
                self._call("ragged_wave", self.frames, group, self._first_thread(whole), live)

    def _sweep_rows(self, row: ir.Row) -> None:
        """Only the first sweep can start within a row, so no sweep waits for the division that places the last."""
        function, size = self.function, int64(self.kernel.group_size)
        if self.alignment and self.alignment.streamed:
            self.streaming = self.alignment.is_large(function, _FIRST)
        end = function.cast("zext", _END, "i64")
        next_group = function.variable(function.cast("zext", _FIRST, "i64"))
        remaining = function.variable(preview(function, self.kernel, row.remaining, _FIRST))
        with function.while_(lambda: function.compare("icmp slt", function.load("i64", next_group), end)):
            group, threads = function.load("i64", next_group), function.load("i64", remaining)
            room = function.binary("mul nuw nsw", function.binary("sub", end, group), size)
            live = function.call("llvm.umin.i64", "i64", threads, room)
            self._sweep(function.cast("trunc nuw nsw", group, "i32"), live)
            groups = function.binary(
                "udiv", function.binary("add", threads, int64(self.kernel.group_size - 1)), size
            )
            function.store(function.binary("add nuw nsw", group, groups), next_group)
            function.store(preview(function, self.kernel, row.length, _FIRST), remaining)
        with function.only_if(self.streaming):
            function.do("fence seq_cst")

    def _sweep(self, group: Register, live: Register) -> None:
        """Whole waves run until one cannot. The lead, a wrong guess and the tail share one ragged wave's code."""
        function, lanes = self.function, int64(self.wave_size)
        lead = self.alignment.lead(function, group, live) if self.alignment else int64(0)
        done, stop = function.variable(int64(0)), function.variable(lead)
        last = function.binary("sub", live, lanes)
        function.branch(function.compare("icmp eq", lead, int64(0)), "whole", "ragged")

        function.start("ragged")
        self._call("ragged_wave", self.frames, group, function.load("i64", done), function.load("i64", stop))
        function.store(function.load("i64", stop), done)
        function.jump("whole")

        function.start("whole")
        with function.while_(lambda: function.compare("icmp sle", function.load("i64", done), last)):
            first = function.load("i64", done)
            following = function.binary("add nuw nsw", first, lanes)
            function.store(following, stop)
            failed = self._call("wave", self.frames, group, first, following)
            function.require(function.invert(function.call("llvm.expect.i1", "i1", failed, _FALSE)), "ragged")
            function.store(following, done)
        function.store(live, stop)
        function.require(function.compare("icmp eq", function.load("i64", done), live), "ragged")

    def _take_turns(self, group: Register, live: Register) -> None:
        """Each round takes every wave to its next barrier or to its end."""
        function = self.function
        frame_type = f"[{self.frame_bytes} x i8]"
        waves = function.binary(
            "udiv", function.binary("add", live, int32(self.wave_size - 1)), int32(self.wave_size)
        )
        with function.counting(int32(0), waves) as wave:
            function.store(int32(START), function.element(self.frames, frame_type, wave))
        unfinished = function.variable(_FALSE)
        function.jump("round")
        function.start("round")
        function.store(_FALSE, unfinished)
        with function.counting(int32(0), waves) as wave:
            frame = function.element(self.frames, frame_type, wave)
            waits = self._call("wave", frame, group, self._first_thread(wave), live)
            function.store(function.binary("or", function.load("i1", unfinished), waits), unfinished)
        function.require(function.invert(function.load("i1", unfinished)), "round")

    def _work(self) -> int:
        opcodes = [operation.opcode for operation in self.kernel.body.walk()]
        return _ENDLESS_WORK if "loop" in opcodes else self.waves * len(opcodes)
