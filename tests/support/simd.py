"""Runs an IR kernel as this processor would, and as older ones with narrower vectors would."""

import dataclasses
from functools import cache

import numpy as np
import pytest

from crosswave import ir
from crosswave.codegen import cpu
from crosswave.codegen.machine import describe_host, emit
from crosswave.runtime.cpu import CpuDriver
from crosswave.targets import find_target
from crosswave.targets.host import host_processor

# LLVM's name, the lanes, and a flag that the real processor needs to run the code.
PROCESSORS = {"host": (None, ""), "haswell": (8, "avx2"), "x86-64": (4, "sse2")}

driver = cache(CpuDriver)


def simd_target(processor):
    lanes, flag = PROCESSORS[processor]
    if flag and flag not in host_processor().identity.split():
        pytest.skip(f"this processor lacks {flag}")
    target = find_target("cpu")
    return dataclasses.replace(target, wave_size=lanes or target.wave_size)


def run(kernel, processor, groups, *arguments):
    """The arguments are NumPy arrays and scalars."""
    target = simd_target(processor)
    ir.verify(kernel, target)
    machine = cpu.machine(target)
    if processor != "host":
        machine = describe_host()._replace(processor=processor, features="")
    program = cpu.package(kernel, target, emit(cpu.lower(kernel, target), machine))
    packed = b""
    for argument in arguments:
        field = (np.uintp(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument).tobytes()
        packed += bytes(-len(packed) % len(field)) + field
    driver().load(program).launch(groups, packed, 0)
