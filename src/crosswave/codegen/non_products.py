"""Finds the floats that are certainly not products, however they have been packed or kept in private arrays."""

from crosswave import ir

_MAKERS = "add", "subtract", "approximate", "matrix_multiply", "machine"
_CARRIERS = "pack", "extract"


def find_non_products(kernel: ir.Kernel) -> set[ir.Value]:
    operations = list(kernel.body.walk())
    made = {result for each in operations if each.opcode in _MAKERS for result in each.results}
    arrays = {each.result for each in kernel.allocations("private")}
    stores = [
        each for each in operations if each.opcode == "store" and each.operands[0].type.space == "private"
    ]
    if any(store.operands[0] not in arrays for store in stores):
        arrays = set()  # A pointer that is chosen at run time may be to any of them.

    # Every array is trusted until something else is found to be stored in it.
    while True:
        found = set(made)
        for each in operations:
            is_carried = each.opcode in _CARRIERS and all(_is_among(found, part) for part in each.operands)
            if is_carried or (each.opcode == "load" and each.operands[0] in arrays):
                found.add(each.result)
        spoilt = {store.operands[0] for store in stores if not _is_among(found, store.operands[2])}
        if spoilt.isdisjoint(arrays):
            return found
        arrays -= spoilt


def _is_among(found: set[ir.Value], value: ir.Value) -> bool:
    return isinstance(value, ir.Constant) or value in found
