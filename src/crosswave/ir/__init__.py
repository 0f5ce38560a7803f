"""Typed, structured SSA: what the language produces and the code generators consume."""

from crosswave.ir import facts
from crosswave.ir.builder import Builder, constant
from crosswave.ir.facts import Facts
from crosswave.ir.nodes import Constant, Kernel, Operation, Pointer, Region, Row, Space, Type, Value, lay_out
from crosswave.ir.printer import to_text
from crosswave.ir.verifier import verify

__all__ = [
    "Builder",
    "Constant",
    "Facts",
    "Kernel",
    "Operation",
    "Pointer",
    "Region",
    "Row",
    "Space",
    "Type",
    "Value",
    "constant",
    "facts",
    "lay_out",
    "to_text",
    "verify",
]
