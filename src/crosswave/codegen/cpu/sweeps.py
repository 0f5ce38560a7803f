"""Runs a kernel whose work-items cannot tell how they are grouped, as most loops over arrays cannot.

The groups along a row then run as one sweep of waves, which may start anywhere. A sweep is cut wherever a test of
the index changes its outcome, so the waves of a stretch test nothing. They start where the kernel's stores fill whole
cache lines. Large arrays are read ahead, and written without first being read into the cache.
"""

from collections.abc import Iterable, Sequence

from crosswave import ir
from crosswave.codegen.cpu.copies import FALSE, Copies
from crosswave.codegen.cpu.lanes import LINE_BYTES, int64
from crosswave.codegen.cpu.memory import LANES_WITH_MASK_REGISTERS, accessed, moves_pointers
from crosswave.codegen.cpu.preview import Preview
from crosswave.codegen.llvm import Register
from crosswave.ir import opcodes
from crosswave.ir.uniformity import Uniformity

# In a shorter stretch, one more ragged wave costs more than it saves.
_LEAST_ALIGNED_WAVES = 12
# The same without mask registers, where a masked store takes dozens of cycles.
_LEAST_ALIGNED_BYTES = 1536
# Smaller arrays may stay in the last cache until the next kernel reads them.
_LEAST_STREAMED_BYTES = 16 << 20
# For a kernel of up to this many operations, a call is much of what a short row costs.
_MOST_INLINED = 300
_GUESSED_ANYWHERE = opcodes.COMPARISONS | {"minimum", "maximum", "convert"}


def ignores_groups(kernel: ir.Kernel) -> bool:
    if kernel.row is None or kernel.asks_for_groups or kernel.allocations("shared"):
        return False
    return not any(operation.opcode in opcodes.COLLECTIVE for operation in kernel.body.walk())


class Sweeps:
    def __init__(self, copies: Copies) -> None:
        self.copies, self.function, self.kernel = copies, copies.caller, copies.kernel
        self.operations = list(self.kernel.body.walk())
        lanes = self.function.lanes
        plain = Uniformity(self.kernel, lanes)
        self.uniformity = Uniformity(self.kernel, lanes, guess=True, anywhere=True)
        accesses = []
        if self._loses_nothing(plain):
            plain, accesses = Uniformity(self.kernel, lanes, anywhere=True), self._consecutive_accesses()
        else:
            self.uniformity = Uniformity(self.kernel, lanes, guess=True)
        stores = [each for each in accesses if each.opcode == "store"]
        self.aligned = next(
            (each for each in stores if each.operands[1] in self.uniformity.foreseeable), None
        )
        self.streamed = [each for each in accesses if each.opcode == "load"] + self._streamable(stores)
        self.cutting = {
            each.opcode for each in self.operations if each.results and each.result in self.uniformity.cuts
        }
        self.has_plain = bool(self.cutting) and bool(
            self.cutting - opcodes.COMPARISONS or self.uniformity.guesses
        )
        """Otherwise the ragged copy cannot fail."""

        is_small = len(self.operations) <= _MOST_INLINED
        copies.write("wave", self.uniformity, ragged=False, inline=True, streamed=self.streamed)
        copies.write("ragged_wave", self.uniformity if self.cutting else plain, ragged=True, inline=is_small)
        if self.has_plain:
            copies.write("plain_wave", plain, ragged=True, inline=False)

    def _loses_nothing(self, aligned: Uniformity) -> bool:
        """Whether waves that start anywhere do as well as those that start at round numbers."""
        for operation in self.operations:
            for result in operation.results:
                if result in self.uniformity.guesses and operation.opcode not in _GUESSED_ANYWHERE:
                    return False
                if aligned.shape(result).stride not in (None, self.uniformity.shape(result).stride):
                    return False
        return True

    def _consecutive_accesses(self) -> list[ir.Operation]:
        """Those in which a wave covers one stretch of an argument, of a power of two bytes."""
        accesses = []
        for each in self.operations:
            if each.opcode in ("load", "store") and each.operands[0] in self.kernel.body.parameters:
                shape, width = self.uniformity.shape(each.operands[1]), accessed(each).type.width
                if shape.stride == width and not shape.wraps and width.bit_count() == 1:
                    accesses.append(each)
        return accesses

    def _streamable(self, stores: list[ir.Operation]) -> list[ir.Operation]:
        """Those whose arrays the kernel only writes, and not in a loop. Such stores keep no order with atomics."""
        ordering = ("atomic", "compare_and_swap", "fence")
        if moves_pointers(self.kernel) or any(each.opcode in ordering for each in self.operations):
            return []
        loops = (each for each in self.operations if each.opcode == "loop")
        once = set(stores).difference(*(loop.regions[0].walk() for loop in loops))
        used = {
            each.operands[0] for each in self.operations if each.opcode in opcodes.MEMORY and each not in once
        }
        return [store for store in stores if store.operands[0] not in used]

    def _preview(self, wanted: Iterable[ir.Value], group: Register, thread: Register) -> Preview:
        return Preview(self.function, self.kernel, self.uniformity, wanted, group, thread)

    def run(self, frame: Register, first: Register, end: Register) -> None:
        """Only the first sweep can start within a row, so no sweep waits for the division that places the last."""
        function, row, size = self.function, self.kernel.row, self.kernel.group_size
        assert row is not None
        known = self._preview(row, first, int64(0))
        if self.streamed:
            least = _LEAST_STREAMED_BYTES // max(map(_size, self.streamed))
            self.copies.is_large = function.compare("icmp uge", known[row.work_items], int64(least))
        end = function.cast("zext", end, "i64")
        next_group = function.variable(function.cast("zext", first, "i64"))
        remaining = function.variable(known[row.remaining])
        with function.while_(lambda: function.compare("icmp slt", function.load("i64", next_group), end)):
            group, threads = function.load("i64", next_group), function.load("i64", remaining)
            room = function.binary("mul nuw nsw", function.binary("sub", end, group), int64(size))
            self._sweep(frame, function.cast("trunc nuw nsw", group, "i32"), self._least(threads, room))
            groups = function.binary("udiv", function.binary("add", threads, int64(size - 1)), int64(size))
            function.store(function.binary("add nuw nsw", group, groups), next_group)
            function.store(known[row.length], remaining)
        with function.only_if(self.copies.is_large):
            function.do("fence seq_cst")

    def _least(self, first: Register, second: Register) -> Register:
        return self.function.call("llvm.umin.i64", "i64", first, second)

    def _sweep(self, frame: Register, group: Register, live: Register) -> None:
        function = self.function
        done, stop, was_short = (
            function.variable(int64(0)),
            function.variable(int64(0)),
            function.variable(FALSE),
        )
        function.jump("stretch")
        function.start("stretch")
        start = function.load("i64", done)
        left = function.binary("sub nuw nsw", live, start)
        aligned = self.aligned.operands[:2] if self.aligned else ()
        known = self._preview([*self.uniformity.cuts, *aligned], group, start)
        length = function.binary(
            "add", self._least(known.alike, function.binary("sub", left, int64(1))), int64(1)
        )
        if self.has_plain:
            function.store(function.binary("add", start, self._least(left, int64(function.lanes))), stop)
            function.require(self._suits(known, length, was_short), "plain")
        cuts = [self._at_thread_zero(known, each, start) for each in self.uniformity.cuts]
        function.store(function.binary("add", start, self._lead(known, length)), stop)
        self._run_stretch(frame, group, done, stop, function.binary("add nuw nsw", start, length), cuts)
        if self.has_plain:
            function.jump("onward")
            function.start("plain")
            self.copies.call(
                "plain_wave", frame, group, function.load("i64", done), function.load("i64", stop)
            )
            function.store(function.load("i64", stop), done)
            function.jump("onward")
            function.start("onward")
        if self.cutting:
            function.require(function.compare("icmp eq", function.load("i64", done), live), "stretch")

    def _suits(self, known: Preview, length: Register, was_short: Register) -> Register:
        """Whether to run a stretch as one, where a plain wave is the other way."""
        function = self.function
        suits = function.binary("or", known.holds, function.compare("icmp eq", length, int64(1)))
        if self.cutting.isdisjoint(("divide", "remainder")):
            return suits
        # A small divisor would cut the whole row to pieces.
        is_short = function.compare("icmp ult", length, int64(function.lanes // 2))
        again = function.binary("and", is_short, function.load("i1", was_short))
        function.store(is_short, was_short)
        return function.binary("and", suits, function.invert(again))

    def _at_thread_zero(self, known: Preview, cut: ir.Value, thread: Register) -> Register:
        if stride := self.uniformity.shape(cut).stride:
            return self.function.binary("sub", known[cut], self.function.binary("mul", thread, int64(stride)))
        return known[cut]

    def _lead(self, known: Preview, length: Register) -> Register:
        """How many threads come before the first whole wave."""
        if self.aligned is None:
            return int64(0)
        function, size = self.function, _size(self.aligned)
        pointer, offset, value = self.aligned.operands[:3]

        def to_boundary() -> list[Register]:
            address = function.element(known[pointer], f"[{value.dtype.itemsize} x i8]", known[offset])
            gap = function.binary("sub", int64(0), function.freeze(function.cast("ptrtoint", address, "i64")))
            gap = function.binary("and", gap, int64(min(size * function.lanes, LINE_BYTES) - 1))
            return [function.binary("udiv", gap, int64(size))]

        least = _LEAST_ALIGNED_WAVES * function.lanes
        if function.lanes < LANES_WITH_MASK_REGISTERS:
            least = max(least, _LEAST_ALIGNED_BYTES // size)
        is_long = function.compare("icmp uge", length, int64(least))
        return function.either(is_long, to_boundary, lambda: [int64(0)])[0]

    def _run_stretch(
        self,
        frame: Register,
        group: Register,
        done: Register,
        stop: Register,
        end: Register,
        cuts: Sequence[Register],
    ) -> None:
        """Whole waves run until one cannot. A ragged wave takes the threads from `done` to `stop`: first the lead."""
        function, copies, lanes = self.function, self.copies, int64(self.function.lanes)
        last = function.binary("sub", end, lanes)
        has_lead = function.compare("icmp ne", function.load("i64", done), function.load("i64", stop))
        function.branch(has_lead, "ragged", "whole")

        function.start("ragged")
        failed = copies.call(
            "ragged_wave", frame, group, function.load("i64", done), function.load("i64", stop), cuts
        )
        if self.has_plain:
            function.require(function.invert(copies.unlikely(failed)), "plain")
        function.store(function.load("i64", stop), done)
        function.jump("whole")

        function.start("whole")
        with function.while_(lambda: function.compare("icmp sle", function.load("i64", done), last)):
            first = function.load("i64", done)
            following = function.binary("add nuw nsw", first, lanes)
            function.store(following, stop)
            failed = copies.call("wave", frame, group, first, following, cuts)
            function.require(
                function.invert(copies.unlikely(failed)), "plain" if self.has_plain else "ragged"
            )
            function.store(following, done)
        function.store(end, stop)
        function.require(function.compare("icmp eq", function.load("i64", done), end), "ragged")


def _size(access: ir.Operation) -> int:
    value = accessed(access)
    return value.dtype.itemsize * value.type.width
