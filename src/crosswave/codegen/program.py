"""A compiled kernel: the binary, and all that a driver must know to launch it."""

from dataclasses import dataclass, field

from crosswave import ir

POINTER = "pointer"
TENSOR_MAP = "tensor-map"

AWAIT_PREVIOUS_KERNEL = "griddepcontrol.wait;"
"""PTX that has this instruction may be started before the kernel ahead of it has ended."""

CPU_ENTRY = "crosswave_run"
"""`int (void *arguments, int first_group, int end_group)`, which gives 1 if memory ran out, else 0.

The kernel's own name would not do: it might be "free".
"""
CPU_WORK = "crosswave_work"
"""An int64: roughly how many operations a group takes, at most."""


@dataclass(frozen=True)
class Resources:
    """What a kernel occupies. NVIDIA's driver assigns registers at load, so until then they are None."""

    shared_bytes: int = 0
    registers: int | None = None
    """32-bit vector registers for each lane, accumulation registers included."""
    scalar_registers: int | None = None
    private_bytes: int | None = None
    """Stack memory for each lane."""
    spills: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    """The entry symbol."""
    target: str
    binary: bytes = field(repr=False)
    """A linked code object for AMD, PTX text for NVIDIA, an object file for the CPU."""
    parameters: tuple[str, ...]
    """POINTER, TENSOR_MAP or a dtype's name. They are packed as a C struct would be, at natural alignment;
    a tensor map is 128 bytes aligned to 64."""
    group_size: int
    """Groups and grids are one-dimensional here: the kernel itself works out its N-dimensional ids."""
    dynamic_shared_bytes: int = 0
    """What the launch must ask for, beyond what the binary declares."""
    resources: Resources = Resources()
    matrix_instructions: tuple[str, ...] = ()


def parameter_kinds(kernel: ir.Kernel) -> tuple[str, ...]:
    kinds = []
    for parameter in kernel.body.parameters:
        if isinstance(parameter.type, ir.Pointer):
            kinds.append(TENSOR_MAP if parameter.type.space == "tensor-map" else POINTER)
        else:
            kinds.append(parameter.dtype.name)
    return tuple(kinds)
