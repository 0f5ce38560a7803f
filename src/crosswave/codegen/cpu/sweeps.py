"""Plans for a kernel whose work-items cannot tell how they are grouped, as most loops over arrays cannot.

The groups along a row then run as one sweep of waves, which may start anywhere. So they start where the kernel's
stores fill whole cache lines, and a large result goes to memory without first being read into the cache.
"""

from dataclasses import dataclass

from crosswave import ir
from crosswave.codegen.cpu.lanes import LINE_BYTES, SimdFunction, int64
from crosswave.codegen.cpu.memory import moves_pointers
from crosswave.codegen.cpu.preview import can_preview, preview
from crosswave.codegen.llvm import Register
from crosswave.ir import opcodes
from crosswave.ir.uniformity import Uniformity

# In a shorter sweep, one more ragged wave costs more than it saves.
_LEAST_ALIGNED_WAVES = 12
# A smaller result, with its inputs, may stay in the last cache until the next kernel reads it.
_LEAST_STREAMED_BYTES = 16 << 20
_BOUNDS = opcodes.COMPARISONS | {"minimum", "maximum"}


def ignores_groups(kernel: ir.Kernel) -> bool:
    if kernel.row is None or kernel.asks_for_groups or kernel.allocations("shared"):
        return False
    return not any(operation.opcode in opcodes.COLLECTIVE for operation in kernel.body.walk())


def _stored_bytes(store: ir.Operation) -> int:
    value = store.operands[2]
    return value.dtype.itemsize * value.type.width


@dataclass(frozen=True)
class Alignment:
    kernel: ir.Kernel
    uniformity: Uniformity
    """For waves that start anywhere."""
    store: ir.Operation
    """The one that is aligned."""
    streamed: frozenset[ir.Operation]
    """The stores that may bypass the cache."""

    def lead(self, function: SimdFunction, group: Register, live: Register) -> Register:
        """How many threads come before the first whole wave."""
        pointer, offset, value = self.store.operands[:3]
        # The first thread's index is the one most likely to be clamped or wrapped, so this asks a later one.
        base, index = (
            preview(function, self.kernel, each, group, function.lanes) for each in (pointer, offset)
        )
        address = function.element(base, f"[{value.dtype.itemsize} x i8]", index)
        gap = function.binary("sub", int64(0), function.freeze(function.cast("ptrtoint", address, "i64")))
        size = _stored_bytes(self.store)
        gap = function.binary("and", gap, int64(min(size * function.lanes, LINE_BYTES) - 1))
        is_long = function.compare("icmp uge", live, int64(_LEAST_ALIGNED_WAVES * function.lanes))
        return function.select(is_long, function.binary("udiv", gap, int64(size)), int64(0))

    def is_large(self, function: SimdFunction, group: Register) -> Register:
        """Whether the launch should bypass the cache."""
        assert self.kernel.row is not None
        least = _LEAST_STREAMED_BYTES // sum(map(_stored_bytes, self.streamed))
        work_items = preview(function, self.kernel, self.kernel.row.work_items, group)
        return function.compare("icmp uge", work_items, int64(least))


def find_alignment(kernel: ir.Kernel, usual: Uniformity) -> Alignment | None:
    """None if there is no store to align, or if the kernel needs its waves to start at round numbers."""
    operations = list(kernel.body.walk())
    loops = [each for each in operations if each.opcode == "loop"]
    repeated = {each for loop in loops for each in loop.regions[0].walk()}
    stores = [each for each in operations if each not in repeated and _is_consecutive(kernel, usual, each)]
    first = next((store for store in stores if can_preview(kernel, store.operands[1])), None)
    if first is None:
        return None
    shifted = Uniformity(kernel, usual.wave_size, guess=True, aligned=False)
    for operation in operations:
        for result in operation.results:
            if result in shifted.guesses and operation.opcode not in _BOUNDS:
                return None
            if shifted.shape(result).stride != usual.shape(result).stride:
                return None
    return Alignment(kernel, shifted, first, _streamable(kernel, stores))


def _is_consecutive(kernel: ir.Kernel, uniformity: Uniformity, operation: ir.Operation) -> bool:
    """Whether it is a store in which a wave fills one stretch of an argument, of a power of two bytes."""
    if operation.opcode != "store" or operation.operands[0] not in kernel.body.parameters:
        return False
    shape, width = uniformity.shape(operation.operands[1]), operation.operands[2].type.width
    return shape.stride == width and not shape.wraps and width.bit_count() == 1


def _streamable(kernel: ir.Kernel, stores: list[ir.Operation]) -> frozenset[ir.Operation]:
    """Those whose arrays the kernel does not otherwise use. Such stores keep no order with atomics."""
    operations = list(kernel.body.walk())
    ordering = ("atomic", "compare_and_swap", "fence")
    if moves_pointers(kernel) or any(each.opcode in ordering for each in operations):
        return frozenset()
    used = {each.operands[0] for each in operations if each.opcode in opcodes.MEMORY and each not in stores}
    return frozenset(store for store in stores if store.operands[0] not in used)
