"""A kernel's arguments, which arrive packed as a C struct would be."""

from collections.abc import Iterator

from crosswave import ir
from crosswave.codegen.cpu.lanes import SimdFunction, int64
from crosswave.codegen.cpu.values import held_type
from crosswave.codegen.llvm import Register
from crosswave.dtypes import BOOL

ARGUMENTS = Register("ptr", "%arguments")

_POINTER_BYTES = 8


def argument_layout(kernel: ir.Kernel) -> tuple[list[int], int]:
    """The byte offset of each parameter, and the end of the last."""
    offsets = []
    end = 0
    for parameter in kernel.body.parameters:
        size = _POINTER_BYTES if isinstance(parameter.type, ir.Pointer) else parameter.dtype.itemsize
        offsets.append(end + -end % size)
        end = offsets[-1] + size
    return offsets, end


def load_arguments(
    function: SimdFunction, kernel: ir.Kernel, packed: Register
) -> Iterator[tuple[ir.Value, Register]]:
    for parameter, offset in zip(kernel.body.parameters, argument_layout(kernel)[0], strict=True):
        address = function.element(packed, "i8", int64(offset))
        if isinstance(parameter.type, ir.Pointer):
            yield parameter, function.load("ptr", address, 1)
        elif parameter.dtype == BOOL:
            yield parameter, function.compare("icmp ne", function.load("i8", address), Register("i8", "0"))
        else:
            yield parameter, function.load(held_type(parameter.dtype), address, 1)
