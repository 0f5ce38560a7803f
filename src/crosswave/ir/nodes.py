"""The nodes of the IR: typed SSA values, and operations nested in regions.

Control flow is structured, as in WebAssembly, and a value is visible only in the region that defines it and
in the regions inside that one. `opcodes` says what each operation means.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from crosswave.dtypes import DType, is_float
from crosswave.errors import Location
from crosswave.ir.facts import Facts, anything, exactly

Space = Literal["global", "shared", "private", "tensor-map"]

_NO_FACTS = Facts(0, 0)


class Type(NamedTuple):
    """A scalar, or `width` of them side by side in one work-item's registers."""

    dtype: DType
    width: int = 1

    def __str__(self) -> str:
        return self.dtype.name if self.width == 1 else f"{self.dtype.name}x{self.width}"


class Pointer(NamedTuple):
    space: Space

    def __str__(self) -> str:
        return f"pointer<{self.space}>"


class Value:
    """`facts` mean something for integer and Boolean scalars alone."""

    __slots__ = ("facts", "type")

    def __init__(self, type: Any, facts: Facts | None = None) -> None:
        self.type = type
        if facts is None:
            facts = _NO_FACTS if isinstance(type, Pointer) or is_float(type.dtype) else anything(type.dtype)
        self.facts = facts

    @property
    def dtype(self) -> DType:
        return self.type.dtype


class Constant(Value):
    """A scalar that `dtype` holds exactly. It belongs to no region."""

    __slots__ = ("number",)

    def __init__(self, dtype: DType, number: Any) -> None:
        super().__init__(Type(dtype), None if is_float(dtype) else exactly(int(number)))
        self.number = number


@dataclass(eq=False, slots=True)
class Region:
    operations: list["Operation"] = field(default_factory=list)
    parameters: tuple[Value, ...] = ()

    def walk(self) -> Iterator["Operation"]:
        """Every operation inside, each before those that it contains."""
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()


@dataclass(eq=False, slots=True)
class Operation:
    opcode: str
    operands: tuple[Value, ...] = ()
    results: tuple[Value, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    location: Location | None = None

    @property
    def result(self) -> Value:
        return self.results[0]


class Row(NamedTuple):
    """For the CPU, where groups lie end to end along the launch's last axis. Pure operations give these int64s."""

    length: Value
    remaining: Value
    """How many threads there are from the group's first to the row's end. Those past the end do not run."""
    work_items: Value
    """How many the launch has."""


@dataclass(eq=False)
class Kernel:
    """What one work-item runs. The body's parameters are the kernel's.

    Groups and grids are one-dimensional at this level.
    """

    name: str
    body: Region
    group_size: int
    location: Location | None = None
    occupancy: int = 0
    """How many groups should fit on a multiprocessor at once, which caps registers. Zero leaves it open."""
    cluster_size: int = 1
    matrix_instructions: list[str] = field(default_factory=list)
    readonly: set[Value] = field(default_factory=set)
    """Pointer parameters such that nothing that is read through them changes while the kernel runs."""
    row: Row | None = None
    asks_for_groups: bool = False
    """Whether it uses the number of its thread or group for more than its place in the launch."""

    def allocations(self, space: Space) -> list[Operation]:
        operations = self.body.operations
        return [each for each in operations if each.opcode == "allocate" and each.result.type.space == space]

    def shared_layout(self) -> tuple[dict[Value, int], int]:
        """The byte offset of each shared allocation, and their total size."""
        return lay_out(self.allocations("shared"))


def lay_out(allocations: list[Operation]) -> tuple[dict[Value, int], int]:
    offsets = {}
    end = 0
    # The most strictly aligned go first, so that little padding is needed.
    for allocation in sorted(allocations, key=lambda each: -each.attributes["alignment"]):
        end += -end % allocation.attributes["alignment"]
        offsets[allocation.result] = end
        end += allocation.attributes["size"]
    return offsets, end
