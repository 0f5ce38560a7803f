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


def compile_safely(llvm_ir: str, machine: Machine) -> tuple[bytes, Machine]:
    """The object file, and the settings that made it."""
    for options in ((), _WITHOUT_STRENGTH_REDUCTION, _OTHER_SELECTOR):
        attempt = machine._replace(options=machine.options + options)
        product = worker.emit(llvm_ir, attempt)
        if options is _OTHER_SELECTOR or not _may_lose_lanes(llvm_ir, attempt, product):
            break
    return product, attempt


def _may_lose_lanes(llvm_ir: str, machine: Machine, product: bytes) -> bool:
    # Assembly takes a second compile, so first look for such a sum, and a read other than of the wave's number.
    words = np.frombuffer(product, "<u4", len(product) // 4)
    asked_for = int("llvm.amdgcn.readfirstlane" in llvm_ir)
    reads = np.count_nonzero((words & _OPCODE_BITS) == _READ_FIRST_LANE)
    if reads <= asked_for or not may_shift_and_add(words, machine.processor).any():
        return False
    return _shifts_a_first_lane(worker.emit(llvm_ir, machine._replace(product="assembly")).decode())


def may_shift_and_add(words: np.ndarray, processor: str) -> np.ndarray:
    is_older = processor.startswith(("gfx9", "gfx10"))
    return np.isin(words >> 23, _SHIFT_AND_ADD if is_older else _SHIFT_AND_ADD_SINCE_RDNA3)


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
