"""Loading programs, and running single steps on real memory."""

import struct
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from crosswave import dtypes
from crosswave.codegen.program import TENSOR_MAP, Program
from crosswave.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from crosswave.runtime.handles import Device, Stream
from crosswave.runtime.packing import cast_number, parameter_layout
from crosswave.runtime.records import HostMatmul, Region, TensorMapRecipe
from crosswave.runtime.transfer import host_array
from crosswave.targets import Target

_loading = threading.RLock()


def most_groups(target: Target, group_size: int) -> int:
    """The most groups that one launch can have."""
    # AMD's dispatch packet counts work-items, in 32 bits.
    limit = (2**32 - 1) // group_size if target.backend == "amdgpu" else 2**32
    return min(limit, 2**31 - 1)


class LoadedProgram:
    """A program that is ready to launch on one device."""

    def __init__(self, program: Program, device: Device) -> None:
        target = device.target
        if program.target != target.name and (program.target, target.backend) != ("sm_80", "nvptx"):
            raise UnsupportedError(
                f"{program.name} was built for {program.target} and cannot run on {device}; "
                f"build it for {target.name}"
            )
        self.program = program
        self.layout = parameter_layout(program.parameters)
        self.most_groups = most_groups(target, program.group_size)
        self.launch_packed, self.resources, self.quick = device._driver.load(program)
        if device.simulated:
            self.launch_packed = _after_collecting(self.launch_packed, device)
        self.encode_tensor_map = lru_cache(maxsize=256)(device._driver.encode_tensor_map)
        needs_conversion = TENSOR_MAP in program.parameters or "bfloat16" in program.parameters
        self.quick_pack = self.pack if needs_conversion else self.layout.packer.pack
        """Raises one of Python's own errors for a number that only `pack` can convert."""

    def launch(self, groups: int, arguments: Sequence[Any], stream: Stream) -> None:
        try:
            packed = self.quick_pack(*arguments)
        except (struct.error, OverflowError, TypeError):
            packed = self.pack(*arguments)
        if 0 < groups <= self.most_groups:
            self.launch_packed(int(groups), packed, stream._handle)
        else:
            self.check_groups(groups)

    def check_groups(self, groups: int) -> None:
        if not 0 <= groups <= self.most_groups:
            raise ArgumentError(
                f"{self.program.name} was given {groups} groups, and one launch takes from 0 to "
                f"{self.most_groups}; split it"
            )

    def pack(self, *arguments: Any) -> bytes:
        """Pack with every conversion and check."""
        parameters = self.program.parameters
        if len(arguments) != len(parameters):
            raise ArgumentError(
                f"{self.program.name} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        return self.layout.packer.pack(*map(self._convert, parameters, arguments))

    def _convert(self, kind: str, value: Any) -> Any:
        if kind != TENSOR_MAP:
            return cast_number(kind, value)
        if isinstance(value, bytes):
            return value
        if not isinstance(value, TensorMapRecipe) or not isinstance(value.address, int):
            raise ArgumentTypeError(f"{self.program.name} needs a tensor map of real memory, not {value!r}")
        return self.encode_tensor_map(value, value.address)


def _after_collecting(
    launch: Callable[[int, bytes, int], None], device: Device
) -> Callable[[int, bytes, int], None]:
    """Tell the simulator of the arrays that have died first, so that it catches a use of them."""

    def collect_and_launch(groups: int, arguments: bytes, stream: int) -> None:
        device._allocator.collect()
        launch(groups, arguments, stream)

    return collect_and_launch


def load(program: Program, device: Device) -> LoadedProgram:
    """Load a program, unless the device already holds the same code."""
    key = (program.binary, program.name, program.parameters, program.group_size, program.dynamic_shared_bytes)
    if key not in device._programs:
        with _loading:
            if key not in device._programs:
                device._programs[key] = LoadedProgram(program, device)
    return device._programs[key]


def check_host_matmul(step: HostMatmul, device: Device) -> None:
    if device.target.backend != "cpu":
        raise UnsupportedError(
            f"a host matmul cannot run on {device}; build the plan for {device.target.name}"
        )
    if {region.dtype for region in step} not in ({dtypes.FLOAT32}, {dtypes.FLOAT64}):
        found = ", ".join(region.dtype.name for region in step)
        raise ArgumentTypeError(f"a host matmul's arrays must be all float32 or all float64, not {found}")


def run_host_matmul(step: HostMatmul, *addresses: Any) -> None:
    out, a, b = map(_operand, step, addresses)
    # A kernel would not warn of an overflow either.
    with np.errstate(all="ignore"):
        np.matmul(a, b, out=out)


def _operand(region: Region, address: int) -> np.ndarray:
    return host_array(address, region.shape, region.strides, region.dtype)
