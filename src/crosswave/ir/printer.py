"""The IR as text: for people, and as the compile cache's key, so it leaves out nothing that affects code."""

import math

from crosswave.dtypes import is_integer
from crosswave.ir.facts import anything
from crosswave.ir.nodes import Constant, Kernel, Operation, Pointer, Region, Value
from crosswave.targets import MatrixInstruction


def to_text(kernel: Kernel, locations: bool = False) -> str:
    return _Printer(locations).kernel(kernel)


class _Printer:
    def __init__(self, locations: bool) -> None:
        self.locations = locations
        self.names: dict[object, str] = {}
        self.lines: list[str] = []

    def kernel(self, kernel: Kernel) -> str:
        parameters = ", ".join(map(self.define, kernel.body.parameters))
        options = f"group={kernel.group_size} occupancy={kernel.occupancy} cluster={kernel.cluster_size}"
        options += "".join(
            f" readonly={self.use(each)}" for each in kernel.body.parameters if each in kernel.readonly
        )
        self.lines.append(f"kernel {kernel.name}({parameters}) {options}{self.place(kernel)}")
        self.region(kernel.body, "  ")
        if kernel.row is not None:
            row = ", ".join(map(self.use, kernel.row))
            self.lines.append(f"row {row} asks_for_groups={kernel.asks_for_groups}")
        return "\n".join(self.lines) + "\n"

    def place(self, node: Kernel | Operation) -> str:
        if not self.locations or node.location is None:
            return ""
        return f"  # {node.location.file}:{node.location.line}"

    def define(self, value: Value) -> str:
        name = self.names[value] = f"%{len(self.names)}"
        if isinstance(value.type, Pointer) or not is_integer(value.dtype):
            return f"{name}: {value.type}"
        if value.facts == anything(value.dtype):
            return f"{name}: {value.type}"
        low, high, multiple = value.facts
        return f"{name}: {value.type}[{low}..{high} by {multiple}]"

    def use(self, item: object) -> str:
        if isinstance(item, Constant):
            # A NaN's sign does not show in its repr.
            return f"{item.type}({item.number!r})" if item.number == item.number else _nan(item)
        if isinstance(item, Value | Operation):
            return self.names.get(item, "<undefined>")
        return item.name if isinstance(item, MatrixInstruction) else repr(item)

    def region(self, region: Region, indent: str) -> None:
        for operation in region.operations:
            self.operation(operation, indent)

    def operation(self, operation: Operation, indent: str) -> None:
        words = [operation.opcode]
        if operation.opcode in ("block", "loop"):
            label = self.names[operation] = f"@{len(self.names)}"
            words += [label, *map(self.define, operation.regions[0].parameters)]
        if operation.operands:
            words.append(", ".join(map(self.use, operation.operands)))
        for name, item in operation.attributes.items():
            if item is not False:
                words.append(name if item is True else f"{name}={self.use(item)}")
        if operation.results:
            words.insert(0, ", ".join(map(self.define, operation.results)) + " =")
        self.lines.append(indent + " ".join(words) + self.place(operation))
        for number, region in enumerate(operation.regions):
            if number and region.operations:
                self.lines.append(f"{indent}else")
            self.region(region, indent + "  ")


def _nan(item: Constant) -> str:
    return f"{item.type}({'-' if math.copysign(1, item.number) < 0 else ''}nan)"
