"""Runs LLVM: from IR text, through the optimiser, to an object file or assembly.

This file is also the worker process's whole program (see `worker`), so it imports nothing from Crosswave.
"""

import marshal
import os
import re
import sys
from contextlib import ExitStack
from functools import cache
from typing import IO, Any, Literal, NamedTuple


class Machine(NamedTuple):
    """What LLVM must be told about a target."""

    triple: str
    processor: str
    features: str = ""
    options: tuple[str, ...] = ()
    """LLVM's command-line options. They are global to a process, so only a worker applies them."""
    product: Literal["object", "assembly"] = "object"
    repair: tuple[str, str] | None = None
    """A regular expression and its replacement, applied to the optimised IR to avoid a fault in the back end."""
    optimisation: int = 3


HOST = Machine("", "host")
"""Stands for `describe_host()`, so that a process need not load LLVM to name it."""


@cache
def describe_host() -> Machine:
    import llvmlite.binding as llvm

    features = llvm.get_host_cpu_features()
    # AVX512-BF16 and AVX-NE-CONVERT would round to bfloat16 with an instruction that flushes subnormals.
    features.update({name: False for name in ("avx512bf16", "avxneconvert") if name in features})
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())


def emit(llvm_ir: str, machine: Machine) -> bytes:
    """Raises RuntimeError for invalid IR. IR that the target cannot express ends the process."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple, processor, features = (describe_host() if machine.processor == HOST.processor else machine)[:3]
    optimisation = machine.optimisation
    target = llvm.Target.from_triple(triple).create_target_machine(
        processor, features, optimisation, reloc="pic", codemodel="default"
    )
    # Parsing already needs the layout, for default alignments and address spaces.
    preamble = f'target datalayout = "{target.target_data}" target triple = "{triple}" '
    # A context of its own, because a context never frees its types and constants.
    with target, llvm.create_context() as context, ExitStack() as modules:
        module = modules.enter_context(llvm.parse_assembly(preamble + llvm_ir, context))
        module.verify()
        if optimisation:
            tuning = llvm.create_pipeline_tuning_options(optimisation)
            tuning.slp_vectorization = optimisation > 1
            with llvm.create_pass_builder(target, tuning) as passes:
                passes.getModulePassManager().run(module, passes)
        if machine.repair:
            repaired, count = re.subn(*machine.repair, str(module))
            if count:
                module = modules.enter_context(llvm.parse_assembly(repaired, context))
        if machine.product == "assembly":
            return target.emit_assembly(module).encode()
        return target.emit_object(module)


def send(pipe: IO[bytes], message: Any) -> None:
    encoded = marshal.dumps(message)
    unsent = memoryview(len(encoded).to_bytes(8, "little") + encoded)
    while unsent:
        unsent = unsent[pipe.write(unsent) :]


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError if the other process has gone."""
    return marshal.loads(_read(pipe, int.from_bytes(_read(pipe, 8), "little")))


def _read(pipe: IO[bytes], size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = pipe.read(size - len(data))
        if not piece:
            raise EOFError
        data += piece
    return data


def _serve() -> None:
    """Answer each request with the product, as bytes, or with LLVM's complaint, as text."""
    requests = os.fdopen(0, "rb", buffering=0)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    # Whatever LLVM prints must stay out of the answers.
    os.dup2(2, 1)
    sys.path[:], options = receive(requests)
    import llvmlite.binding as llvm

    for option in options:
        llvm.set_option("crosswave", option)
    while True:
        llvm_ir, fields = receive(requests)
        try:
            send(answers, emit(llvm_ir, Machine(*fields)))
        except RuntimeError as error:
            send(answers, str(error))


if __name__ == "__main__":
    try:
        _serve()
    except (EOFError, BrokenPipeError):
        os._exit(0)
