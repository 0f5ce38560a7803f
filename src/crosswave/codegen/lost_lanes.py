"""Avoids a fault in LLVM 22's AMD back end, which gives every lane the first lane's value.

It may select the scalar `s_lshl<n>_add_u32` for a sum that differs between lanes. It corrects that later, unless
several such instructions make a chain: then it feeds them with `v_readfirstlane_b32`. No option turns this off, so
code that has the pattern is compiled again in another way.
"""

import re

import numpy as np

from crosswave.codegen import worker
from crosswave.codegen.machine import Machine

# Loop strength reduction makes most such chains. The other instruction selector never has the fault.
_WITHOUT_STRENGTH_REDUCTION = ("-disable-lsr",)
_OTHER_SELECTOR = ("-global-isel",)

# The bits that every chip's `v_readfirstlane_b32` has, whatever its registers.
_OPCODE_BITS, _READ_FIRST_LANE = 0xFE01FE00, 0x7E000400
# The top nine bits of the four `s_lshl<n>_add_u32`, which RDNA3 renumbered.
_SHIFT_AND_ADD, _SHIFT_AND_ADD_SINCE_RDNA3 = range(0x12E, 0x132), range(0x10E, 0x112)
# The same bits of every scalar instruction with one operand, such as a move.
_OF_ONE_SCALAR = 0x17D


def compile_safely(llvm_ir: str, machine: Machine) -> tuple[bytes, Machine]:
    """The object file, and the settings that made it."""
    for options in ((), _WITHOUT_STRENGTH_REDUCTION, _OTHER_SELECTOR):
        attempt = machine._replace(options=machine.options + options)
        product = worker.emit(llvm_ir, attempt)
        if options is _OTHER_SELECTOR or not _may_lose_lanes(llvm_ir, attempt, product):
            break
    return product, attempt


def _may_lose_lanes(llvm_ir: str, machine: Machine, product: bytes) -> bool:
    # Assembly takes a second compile, so first look for the pattern in the binary.
    words = np.frombuffer(product, "<u4", len(product) // 4)
    asked_for = int("llvm.amdgcn.readfirstlane" in llvm_ir)  # Our own read, of the wave's number.
    if np.count_nonzero((words & _OPCODE_BITS) == _READ_FIRST_LANE) <= asked_for:
        return False
    if not may_shift_a_first_lane(words, machine.processor):
        return False
    return _shifts_a_first_lane(worker.emit(llvm_ir, machine._replace(product="assembly")).decode())


def may_shift_a_first_lane(words: np.ndarray, processor: str) -> bool:
    """Any word may be data, so none is trusted to have overwritten a register."""
    is_older = processor.startswith(("gfx9", "gfx10"))
    sums = _SHIFT_AND_ADD if is_older else _SHIFT_AND_ADD_SINCE_RDNA3
    holders: set[int] = set()
    for word in words.tolist():
        first, second, opcode = word & 0xFF, word >> 8 & 0xFF, word >> 23
        if word & _OPCODE_BITS == _READ_FIRST_LANE:
            holders.add(word >> 17 & 0xFF)
        elif opcode == _OF_ONE_SCALAR and first in holders:
            holders.add(word >> 16 & 0x7F)
        elif opcode in sums and not holders.isdisjoint((first, second)):
            return True
    return False


def _shifts_a_first_lane(assembly: str) -> bool:
    holders: set[str] = set()
    for name, destination, sources in re.findall(r"^\s+(\w+) (s\d+), (.*)", assembly, re.MULTILINE):
        reads_one = not holders.isdisjoint(re.findall(r"\bs\d+\b", sources))
        if reads_one and re.fullmatch(r"s_lshl\d_add_u32", name):
            return True
        if name.startswith("v_readfirstlane") or (reads_one and name == "s_mov_b32"):
            holders.add(destination)
        else:
            holders.discard(destination)
    return False
