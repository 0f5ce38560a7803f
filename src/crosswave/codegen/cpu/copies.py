"""The functions that run a wave: a kernel has a few copies, which take more or less for granted."""

from collections.abc import Collection, Sequence

from crosswave import ir
from crosswave.codegen.cpu.arguments import ARGUMENTS, argument_layout
from crosswave.codegen.cpu.frame import ALIGNMENT, round_up
from crosswave.codegen.cpu.lanes import ATTRIBUTES, SimdFunction, new_module
from crosswave.codegen.cpu.memory import IS_LARGE, moves_pointers
from crosswave.codegen.cpu.values import FRAME, held_type
from crosswave.codegen.cpu.wave import FIRST_THREAD, GROUP, LIVE, SHARED, Wave
from crosswave.codegen.llvm import Register
from crosswave.ir.uniformity import Uniformity

FALSE = Register("i1", "false")


class Copies:
    """They and their caller, the entry point, make up the module."""

    def __init__(self, kernel: ir.Kernel, wave_size: int, entry: str, parameters: str) -> None:
        self.kernel = kernel
        self.module = new_module()
        self.frame_bytes = 0
        self.shared = Register("ptr", "null")
        self.is_large = FALSE
        size = max(argument_layout(kernel)[1], 1)
        self._arguments = f"ptr noalias readonly dereferenceable({size}) {ARGUMENTS.name}"
        header = f"define i32 @{entry}({self._arguments}, {parameters}) {ATTRIBUTES}"
        self.caller = SimdFunction(self.module, header, wave_size)

    def write(
        self,
        name: str,
        uniformity: Uniformity,
        ragged: bool,
        inline: bool,
        streamed: Collection[ir.Operation] = (),
    ) -> None:
        cuts = {
            value: Register(
                "i64" if uniformity.shape(value).stride else held_type(value.dtype), f"%cut{number}"
            )
            for number, value in enumerate(uniformity.cuts)
        }
        # A pointer that waits in the frame would be a second way to the same memory.
        own = "ptr" if moves_pointers(self.kernel) else "ptr noalias"
        memory = f"{self._arguments}, {own} {SHARED.name}, {own} {FRAME.name}"
        parameters = ", ".join(map(str, (memory, IS_LARGE, GROUP, FIRST_THREAD, LIVE, *cuts.values())))
        header = f"define internal i1 @{name}({parameters}) {'alwaysinline' if inline else 'noinline'} {ATTRIBUTES}"
        function = SimdFunction(self.module, header, self.caller.lanes)
        wave = Wave(function, self.kernel, uniformity, streamed, cuts)
        wave.write(ragged)
        self.frame_bytes = max(self.frame_bytes, round_up(wave.frame.size, ALIGNMENT))

    def call(
        self,
        name: str,
        frame: Register,
        group: Register,
        first: Register,
        stop: Register,
        cuts: Sequence[Register] = (),
    ) -> Register:
        """Run the wave that starts at the thread `first`. Those from `stop` on are not live."""
        function = self.caller
        live = function.cast(
            "trunc", function.binary("sub", function.cast("zext", stop, "i64"), first), "i32"
        )
        arguments = ", ".join(
            map(str, (ARGUMENTS, self.shared, frame, self.is_large, group, first, live, *cuts))
        )
        return function.compute("i1", f"call i1 @{name}({arguments})")

    def unlikely(self, condition: Register) -> Register:
        return self.caller.call("llvm.expect.i1", "i1", condition, FALSE)
