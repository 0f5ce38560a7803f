"""Finds the floats that are certainly not products, however they have been packed, joined or kept in private arrays.

LLVM may lose the sign of a product's zero as it converts it to float16. These values need no repair of that.
"""

from crosswave import ir
from crosswave.ir.opcodes import LABELS

_MAKERS = "add", "subtract", "approximate", "matrix_multiply", "machine"
_CARRIERS = "pack", "extract"


def find_non_products(kernel: ir.Kernel) -> set[ir.Value]:
    operations = list(kernel.body.walk())
    made = {result for each in operations if _is_maker(each) for result in each.results}
    arrays = {each.result for each in kernel.allocations("private")}
    stores = [
        each for each in operations if each.opcode == "store" and each.operands[0].type.space == "private"
    ]
    if any(store.operands[0] not in arrays for store in stores):
        arrays = set()  # A pointer that is chosen at run time may be to any of them.

    # Every array is trusted until something else is found to be stored in it.
    while True:
        found = _follow(operations, made, arrays)
        spoilt = {store.operands[0] for store in stores if not _is_among(found, store.operands[2])}
        if spoilt.isdisjoint(arrays):
            return found
        arrays -= spoilt


def _follow(operations: list[ir.Operation], made: set[ir.Value], arrays: set[ir.Value]) -> set[ir.Value]:
    found = set(made)
    for each in operations:
        if each.opcode in LABELS:
            found.update(each.results)  # Until one of its exits, which all precede any use, shows otherwise.
        elif each.opcode == "exit":
            pairs = zip(each.attributes["label"].results, each.operands, strict=True)
            found -= {result for result, value in pairs if not _is_among(found, value)}
        elif each.opcode in _CARRIERS and all(_is_among(found, part) for part in each.operands):
            found.add(each.result)
        if each.opcode == "load" and each.operands[0] in arrays:
            found.add(each.result)
    return found


def _is_maker(operation: ir.Operation) -> bool:
    if operation.opcode == "convert":
        return operation.operands[0].dtype.kind in "iu"
    return operation.opcode in _MAKERS


def _is_among(found: set[ir.Value], value: ir.Value) -> bool:
    return isinstance(value, ir.Constant) or value in found
