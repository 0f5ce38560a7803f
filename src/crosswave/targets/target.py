"""The record that describes a chip."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from crosswave.dtypes import DType
from crosswave.targets.matrix import MatrixInstruction


class Banks(NamedTuple):
    """How shared memory serves reads. Stores take consecutive lanes, 128 bytes at a time."""

    row_bytes: int = 128
    """So much is served at once, if no two parts fall in one bank."""
    wide_lanes: tuple[int, ...] = (1, 2, 4)
    """Reads of 16 bytes are served together if their lanes' numbers differ by an exclusive or of these."""


class Wait(NamedTuple):
    """How an AMD chip waits for its loads of one kind."""

    instruction: str
    bits: int
    """The bits of the operand that say how many may stay in flight."""
    others: int = 0
    """Those that count other kinds."""

    def operand(self, pending: int) -> int:
        """A count that does not fit becomes the greatest that does, which waits for more."""
        bits = [1 << place for place in range(16) if self.bits >> place & 1]
        count = min(pending, (1 << len(bits)) - 1)
        return self.others | sum(bit for place, bit in enumerate(bits) if count >> place & 1)


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """What the compiler and the planners know about one chip."""

    name: str
    backend: Literal["amdgpu", "nvptx", "cpu"]
    processor: str
    """LLVM's name for the chip."""
    wave_size: int
    shared_bytes: int
    """The most shared memory that one group may use."""
    registers: int
    """The most 32-bit vector registers that one lane may use."""
    multiprocessors: int
    """Of the best-known product: plans use it when no device is at hand."""
    matrix_instructions: tuple[MatrixInstruction, ...] = ()
    features: frozenset[str] = frozenset()
    chiplets: int = 1
    """Groups go round-robin to this many dies, each with its own L2 cache."""
    banks: Banks = field(default_factory=Banks)
    largest_group: int = 1024
    code_object_version: int = 5
    """AMD only. Every supported ROCm release loads version 5, but generic targets need 6."""
    buffer_format: int = 0
    """AMD only: the last word of a descriptor for a raw, range-checked buffer."""
    waits: Mapping[str, Wait] = field(default_factory=dict)
    """AMD only: by the kind of load."""
    modes: tuple[str, ...] = ()
    """AMD only: the modes that the code demands of a device, as in ("sramecc+", "xnack-")."""
    triple: str = ""
    """Only for a CPU that need not be this machine's: LLVM's name for its architecture and system."""
    instructions: tuple[str, ...] = ()
    """What such a CPU has beyond its architecture's first version, by LLVM's names."""
    shipped: bool = False
    """Whether the code is for a module. Its line tables then name files without this machine's folders."""

    def __repr__(self) -> str:
        return f"Target({self.name!r})"

    def matrix_instruction(self, operand: DType) -> MatrixInstruction | None:
        """The instruction that multiplies this type. No other type's will do, however well its shape fits."""
        return next((each for each in self.matrix_instructions if each.operand == operand), None)
