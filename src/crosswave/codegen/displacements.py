"""Finds the constant part of an offset, which an LDS instruction can carry for free.

Left to itself, LLVM turns such an addition into an `or`, may forget that no bits overlap, and then keeps every
address of an unrolled loop in a register of its own.
"""

from typing import NamedTuple

from crosswave import ir

_LIMIT = 1 << 31


class Parts(NamedTuple):
    terms: tuple[tuple[ir.Value, int], ...]
    """Each is a value and its factor."""
    constant: int = 0


class Displacements:
    """No part of a sum is negative, so the variable part of an offset that is in bounds is in bounds too."""

    def __init__(self, kernel: ir.Kernel) -> None:
        opcodes = "add", "multiply", "assume", "convert"
        self._makers = {each.result: each for each in kernel.body.walk() if each.opcode in opcodes}

    def split(self, value: ir.Value, depth: int = 12) -> Parts:
        if isinstance(value, ir.Constant):
            return Parts((), int(value.number))
        whole, maker = Parts(((value, 1),)), self._makers.get(value)
        if maker is None or not depth or not all(map(_is_small, maker.operands)):
            return whole
        if not maker.attributes.get("exact", True):
            return whole
        first, *others = (self.split(operand, depth - 1) for operand in maker.operands)
        if maker.opcode == "add":
            first = Parts(first.terms + others[0].terms, first.constant + others[0].constant)
        elif maker.opcode == "multiply":
            if others[0].terms:
                return whole
            factor = others[0].constant
            first = Parts(tuple((term, own * factor) for term, own in first.terms), first.constant * factor)
        return first if first.constant and _is_small(value) else whole


def _is_small(value: ir.Value) -> bool:
    is_word = value.dtype.kind in "iu" and value.dtype.itemsize >= 4
    return is_word and value.facts.low >= 0 and value.facts.high < _LIMIT
