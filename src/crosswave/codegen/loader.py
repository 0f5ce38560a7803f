"""Puts an x86-64 object file into this process's memory.

LLVM has a linker for this, but to load LLVM takes 45 MB and longer than all else in a run that compiles nothing.
"""

import ctypes
import mmap
import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from crosswave.errors import CompileError, OutOfMemoryError

_SECTION_TABLE = struct.Struct("<40xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")

SHT_SYMTAB, SHT_RELA, SHT_NOBITS = 2, 4, 8
SHF_WRITE, SHF_ALLOC = 1, 2
SHN_UNDEF = 0
R_X86_64_64, R_X86_64_PC32, R_X86_64_PLT32 = 1, 2, 4
R_X86_64_GOTPCREL, R_X86_64_GOTPCRELX, R_X86_64_REX_GOTPCRELX = 9, 41, 42

# Another library may be too far away for a call, so each symbol has a slot with its address and a jump through that.
_SLOT = struct.Struct("<Q8s")
_JUMP = b"\xff\x25\xf2\xff\xff\xff"
_JUMP_OFFSET = 8

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int

    def contents(self, image: bytes) -> bytes:
        return image[self.offset : self.offset + self.size]


def process_symbol(name: str) -> int | None:
    """The address of a function of the C library, or of the interpreter."""
    try:
        return ctypes.cast(_libc[name], ctypes.c_void_p).value
    except AttributeError:
        return None


def load(image: bytes, find: Callable[[str], int]) -> dict[str, int]:
    """The address of each symbol that it defines. `find` gives those that it does not. It is never unloaded."""
    start, count = _SECTION_TABLE.unpack_from(image)
    sections = list(map(_Section._make, _SECTION.iter_unpack(image[start : start + count * _SECTION.size])))
    table = next(section for section in sections if section.kind == SHT_SYMTAB)
    symbols = list(_SYMBOL.iter_unpack(table.contents(image)))
    names = sections[table.link].contents(image)

    offsets, code_size, size = _lay_out(sections, len(symbols) * _SLOT.size)
    base = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if base == -1:
        raise OutOfMemoryError(f"cannot allocate {size:,} bytes for a kernel's code; free some arrays")
    memory = memoryview((ctypes.c_char * size).from_address(base)).cast("B")
    for number, offset in offsets.items():
        if sections[number].kind != SHT_NOBITS:
            memory[offset : offset + sections[number].size] = sections[number].contents(image)

    defined = {}
    for number, (name_offset, _, section, value) in enumerate(symbols):
        name = names[name_offset : names.index(0, name_offset)].decode()
        if section in offsets:
            value = defined[name] = base + offsets[section] + value
        elif section == SHN_UNDEF and name:
            value = find(name)
        _SLOT.pack_into(memory, number * _SLOT.size, value, _JUMP)

    for each in sections:
        if each.kind == SHT_RELA and each.target in offsets:
            for place, kind, symbol, addend in _RELOCATION.iter_unpack(each.contents(image)):
                _relocate(memory, base, offsets[each.target] + place, kind, symbol * _SLOT.size, addend)
    if _libc.mprotect(base, code_size, mmap.PROT_READ | mmap.PROT_EXEC):
        message = f"cannot make compiled code executable: {os.strerror(ctypes.get_errno())}"
        raise CompileError(message, "Let this process map executable memory.")
    return defined


def _lay_out(sections: list[_Section], end: int) -> tuple[dict[int, int], int, int]:
    """Each section's offset, where the pages that are never written end, and where the others do."""
    offsets, ends = {}, []
    for flags in (SHF_ALLOC, SHF_ALLOC | SHF_WRITE):
        for number, section in enumerate(sections):
            if section.flags & (SHF_ALLOC | SHF_WRITE) == flags:
                offsets[number] = end + -end % max(section.alignment, 1)
                end = offsets[number] + section.size
        end += -end % mmap.PAGESIZE
        ends.append(end)
    return offsets, ends[0], ends[1]


def _relocate(memory: memoryview, base: int, place: int, kind: int, slot: int, addend: int) -> None:
    address = _SLOT.unpack_from(memory, slot)[0]
    if kind == R_X86_64_64:
        struct.pack_into("<Q", memory, place, address + addend)
        return
    if kind in (R_X86_64_GOTPCREL, R_X86_64_GOTPCRELX, R_X86_64_REX_GOTPCRELX):
        target = slot
    elif kind == R_X86_64_PLT32 and not 0 <= address - base < len(memory):
        target = slot + _JUMP_OFFSET
    elif kind in (R_X86_64_PC32, R_X86_64_PLT32):
        target = address - base
    else:
        raise CompileError(f"cannot load code with a relocation of type {kind}", "Please report this.")
    struct.pack_into("<i", memory, place, target + addend - place)
