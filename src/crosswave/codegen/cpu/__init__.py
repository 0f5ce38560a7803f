"""The CPU back end: a wave runs in the lanes of SIMD registers, and a group on one thread."""

from crosswave import ir
from crosswave.codegen.cpu.groups import write_module
from crosswave.codegen.machine import HOST, Machine
from crosswave.codegen.program import Program, Resources, parameter_kinds
from crosswave.targets import Target

__all__ = ["lower", "machine", "package"]


def lower(kernel: ir.Kernel, target: Target) -> str:
    return write_module(kernel, target.wave_size)


def machine(target: Target) -> Machine:
    return Machine(target.triple, target.processor) if target.triple else HOST


def package(kernel: ir.Kernel, target: Target, product: bytes) -> Program:
    parameters = parameter_kinds(kernel)
    private_bytes = sum(allocation.attributes["size"] for allocation in kernel.allocations("private"))
    resources = Resources(shared_bytes=kernel.shared_layout()[1], private_bytes=private_bytes)
    return Program(kernel.name, target.name, product, parameters, kernel.group_size, resources=resources)
