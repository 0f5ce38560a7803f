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
    names = [f"s_lshl{shift}_add_u32" for shift in (1, 2, 3, 4)] + ["s_or_b32", "s_lshl_b32"]
    source = "".join(f"{name} s101, s2, s3\n" for name in names)
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", "--show-encoding"]
    listing = subprocess.check_output(command, input=source, text=True)
    code = bytes.fromhex("".join(re.findall(r"0x(\w\w)", listing)))
    found = lost_lanes.may_shift_and_add(np.frombuffer(code, "<u4"), chip)
    assert found.tolist() == [True] * 4 + [False] * 2
