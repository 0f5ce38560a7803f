"""The peers' configurations, and how each is compiled. Neither compiler needs a GPU."""

import importlib
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crosswave.cli.bench.counts.binaries import Binary
from crosswave.dtypes import DType
from crosswave.errors import Error
from crosswave.targets import Target

_TRITON_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
_LAYER = Path(__file__).parent.with_name("suites") / "modules.mlir"


class Configuration(NamedTuple):
    """Of a Triton kernel."""

    tile: tuple[int, ...]
    waves: int
    instruction: int = 16
    """The side of an MFMA."""
    stages: int = 2

    def __str__(self) -> str:
        tile = "x".join(map(str, self.tile))
        stages = "" if self.stages == 2 else ", unpipelined"
        return f"Triton {tile}, {self.waves} waves{'' if self.instruction == 16 else ', 32x32'}{stages}"


def has_triton() -> bool:
    return find_spec("triton") is not None


def find_iree() -> str | None:
    return shutil.which("iree-compile") or shutil.which("iree-compile", path=os.path.dirname(sys.executable))


def matmul_configurations(target: Target, dtype: DType) -> list[Configuration]:
    """A step takes whole cache lines of each row, or half of one where that allows a larger tile."""
    line = 128 // dtype.itemsize
    if target.wave_size == 32:
        return [
            Configuration((256, 256, line // 2), 16),
            Configuration((256, 256, line), 16),
            Configuration((256, 128, line), 8),
            Configuration((128, 128, line), 4),
            Configuration((128, 128, line), 8),
            Configuration((128, 128, line // 2), 4),
        ]
    largest = (
        [((256, 128), 8), ((256, 128), 4)] if dtype.itemsize == 8 else [((256, 256), 8), ((256, 256), 4)]
    )
    sides = (16,) if dtype.itemsize == 8 else (16, 32)
    shapes = [*largest, ((128, 128), 4)]
    large = [Configuration((*tile, line), waves, side) for tile, waves in shapes for side in sides]
    return [*large, Configuration((128, 128, line // 2), 8)]  # All the others spill if nothing is aligned.


def attention_configurations(target: Target) -> list[Configuration]:
    """Triton's pipelining mostly costs this kernel instructions or spills, so it is tried only where it has won."""
    if target.wave_size == 32:
        shapes = [((256, 32), 16), ((256, 64), 16), ((256, 32), 8), ((128, 64), 8)]
        pipelined = [Configuration((256, 64), 16), Configuration((128, 64), 8)]
        return [Configuration(*shape, stages=1) for shape in shapes] + pipelined
    shapes = [((256, 64), 8), ((256, 64), 4), ((128, 64), 4)]
    unpipelined = [Configuration(*shape, side, stages=1) for shape in shapes for side in (16, 32)]
    return [*unpipelined, Configuration((256, 64), 4, 32)]


def triton_matmul(
    target: Target, dtype: DType, sizes: tuple[int, int, int], layout: str, configuration: Configuration
) -> Binary:
    tile = configuration.tile
    constants = *(letter == "T" for letter in layout), *tile, sizes[2] % tile[2] != 0
    groups = math.ceil(sizes[0] / tile[0]) * math.ceil(sizes[1] / tile[1])
    arguments = dtype, dtype, dtype, *map(np.int32, sizes)
    return _compile_triton("matmul", target, arguments, constants, configuration, (groups,))


def triton_attention(
    target: Target,
    dtype: DType,
    sizes: tuple[int, int, int, int],
    is_causal: bool,
    configuration: Configuration,
) -> Binary:
    heads, queries, keys, size = sizes
    scale = np.float32(math.log2(math.e) / math.sqrt(size))
    arguments = dtype, dtype, dtype, dtype, np.int32(queries), np.int32(keys), scale
    constants, grid = (size, is_causal, *configuration.tile), (queries // configuration.tile[0], heads)
    return _compile_triton("attention", target, arguments, constants, configuration, grid)


def _compile_triton(
    name: str,
    target: Target,
    arguments: tuple[Any, ...],
    constants: tuple[Any, ...],
    configuration: Configuration,
    grid: tuple[int, ...],
) -> Binary:
    """A dtype among the arguments stands for an array. Triton is told all that its own launcher would note."""
    import triton
    from triton.backends.compiler import GPUTarget

    kernel = getattr(importlib.import_module(f"{__package__}.triton_kernels"), name)
    aligned, under_2_gib = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    types, notes = [], {}
    for position, argument in enumerate(arguments):
        if isinstance(argument, np.dtype):
            types.append(f"*{_TRITON_TYPES[argument.name]}")
            notes[position,] = [aligned, under_2_gib]
        elif isinstance(argument, np.int32):
            types.append("i32")
            notes[position,] = [] if argument % 16 else [aligned]
        else:
            types.append("fp32")
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    values = dict(zip(kernel.arg_names[len(types) :], constants, strict=True))

    options = {"num_warps": configuration.waves, "num_stages": configuration.stages, "enable_fp_fusion": True}
    if target.wave_size == 64:
        # Packing two instructions' depth makes reads of LDS 16 bytes wide, as gfx950's already are.
        options |= {"matrix_instr_nonkdim": configuration.instruction, "kpack": 1 + (target.name != "gfx950")}
    source = triton.compiler.ASTSource(kernel, signature, values, notes)
    compiled = triton.compile(source, GPUTarget("hip", target.processor, target.wave_size), options)
    scalars = tuple(each for each in arguments if isinstance(each, np.generic))
    return Binary(compiled.asm["hsaco"], grid, compiled.metadata.shared, scalars)


def iree_layer(target: Target) -> Binary:
    """IREE makes one kernel of it, whose grid is in the host's code."""
    command = [str(find_iree()), str(_LAYER), "--iree-hal-target-device=hip", "--iree-opt-level=O3"]
    command += f"--iree-rocm-target={target.processor}", "--compile-to=hal"
    with tempfile.TemporaryDirectory(prefix="crosswave-bench-") as folder:
        command.append(f"--iree-hal-dump-executable-binaries-to={folder}")
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        binaries = [path.read_bytes() for path in Path(folder).glob("*.hsaco")]
    grids = re.findall(r"workgroups\(\[%c(\d+), %c(\d+), %c(\d+)\]", process.stdout)
    if process.returncode or len(binaries) != 1 or len(grids) != 1:
        raise Error(f"iree-compile did not make one kernel of the layer:\n{process.stderr}")
    return Binary(binaries[0], tuple(map(int, grids[0])))
