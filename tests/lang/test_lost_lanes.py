"""LLVM's AMD back end, left alone, gives every lane of this kernel the first lane's result."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import crosswave as cw
from crosswave.codegen import lost_lanes
from crosswave.sim import simulated_chips


def product_of_sums(x, a, b, c, d, e, f):
    base = x + (a << 2)
    return (base + (b << 1)) * (base + (c << 2)) * (base + (d << 3)) * (base + (e << 4)) * (base + (f << 1))


@cw.kernel
def add_shifted_scalars(x, scalars):
    i = cw.global_id(0)
    x[i] = product_of_sums(x[i], *scalars)


def test_shifted_scalars_are_added_to_each_lanes_own_value():
    host, scalars = np.arange(64, dtype=np.int32), tuple(np.arange(1, 7, dtype=np.int32))
    x = cw.array(host, device="sim:gfx942")
    add_shifted_scalars(x, scalars, ndrange=64)
    np.testing.assert_array_equal(x.numpy(), product_of_sums(host, *scalars))


@pytest.mark.skipif(not shutil.which("llvm-mc-22"), reason="llvm-22 is not installed")
@pytest.mark.parametrize("chip", [*simulated_chips(), "gfx908", "gfx1030", "gfx1151"])
def test_the_guard_knows_each_chips_opcodes(chip):
    def is_suspect(instruction):
        source = f"v_readfirstlane_b32 s101, v7\ns_mov_b32 s70, s101\n{instruction}\n"
        command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", "--show-encoding"]
        listing = subprocess.check_output(command, input=source, text=True)
        code = bytes.fromhex("".join(re.findall(r"0x(\w\w)", listing)))
        return lost_lanes.may_shift_a_first_lane(np.frombuffer(code, "<u4"), chip)

    for shift, sources in enumerate(["s101, s3", "s3, s101", "s70, s3", "s3, s70"], 1):
        assert is_suspect(f"s_lshl{shift}_add_u32 s1, {sources}")
    assert not is_suspect("s_lshl1_add_u32 s101, s2, s3")
    assert not is_suspect("s_or_b32 s1, s101, s70")
