"""From IR to a binary. Back ends, and LLVM, load on first use."""

import hashlib
import importlib
import marshal
import os
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Protocol, cast

from crosswave import ir
from crosswave.codegen import cache
from crosswave.codegen.machine import Machine
from crosswave.codegen.program import Program, Resources
from crosswave.targets import Target
from crosswave.targets.host import host_processor

__all__ = ["Machine", "Program", "assembly", "compile_kernel", "llvm_ir", "warm_up"]


class Backend(Protocol):
    """What the module `codegen.<Target.backend>` supplies."""

    def lower(self, kernel: ir.Kernel, target: Target) -> str:
        """LLVM IR, as text."""

    def machine(self, target: Target) -> Machine:
        """What LLVM compiles that text for."""

    def package(self, kernel: ir.Kernel, target: Target, product: bytes) -> Program:
        """Link and check what LLVM made, and find what it occupies."""


def compile_kernel(kernel: ir.Kernel, target: Target) -> Program:
    """The cache holds whole programs, so a process that finds them all there imports no back end."""

    def build() -> bytes:
        return marshal.dumps(astuple(_backend(target).package(kernel, target, _build(kernel, target))))

    *fields, resources, instructions = marshal.loads(cache.fetch(_key(kernel, target), build))
    return replace(Program(*fields), resources=Resources(*resources), matrix_instructions=instructions)


def warm_up(target: Target) -> None:
    """Have LLVM load in its own process now, while this one translates the first kernel."""
    from crosswave.codegen import worker

    worker.start(_backend(target).machine(target))


def llvm_ir(kernel: ir.Kernel, target: Target) -> str:
    """What LLVM is given, before it optimises."""
    return _backend(target).lower(kernel, target)


def assembly(kernel: ir.Kernel, target: Target) -> str:
    from crosswave.codegen import lost_lanes, worker

    text, machine = llvm_ir(kernel, target), _backend(target).machine(target)
    if target.backend == "amdgpu":
        _, machine = lost_lanes.compile_safely(text, machine)
    return worker.emit(text, machine._replace(product="assembly")).decode()


def _backend(target: Target) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{target.backend}"))


def _build(kernel: ir.Kernel, target: Target) -> bytes:
    from crosswave.codegen import lost_lanes, worker

    text = llvm_ir(kernel, target)
    if target.backend == "amdgpu":
        return lost_lanes.compile_safely(text, _backend(target).machine(target))[0]
    return worker.emit(text, _backend(target).machine(target))


def _key(kernel: ir.Kernel, target: Target) -> list[str | bytes]:
    # AMD binaries carry line tables, so a kernel that has moved is another kernel.
    text = ir.to_text(kernel, locations=target.backend == "amdgpu")
    processor = host_processor().identity if target.processor == "host" else target.processor
    return [text, target.name, processor, str((target.wave_size, target.shipped)), _compiler_version()]


@lru_cache(maxsize=1)
def _compiler_version() -> bytes:
    """A digest of all the code between the IR and a binary, so that an edited checkout runs nothing stale."""
    import llvmlite

    digest = hashlib.sha256(f"{llvmlite.__version__} {marshal.version}".encode())
    package = os.path.dirname(os.path.dirname(__file__))
    for layer in ("codegen", "ir", "objects", "targets"):
        for folder, _, names in sorted(os.walk(os.path.join(package, layer))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as source:
                    digest.update(source.readall())
    return digest.digest()
