"""Our AMD kernels' counts against the peers', which tools/record_peer_counts.py has recorded. All are exact."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import crosswave as cw
from crosswave.cli.bench.counts import cases
from crosswave.cli.bench.counts.comparison import Comparison
from crosswave.cli.bench.counts.counting import Counts, Tally, count_ours, count_peer
from crosswave.runtime import PlanBuilder
from crosswave.targets import find_target
from crosswave.tensor.compiling import plan_for_target

RECORDED = json.loads(Path(__file__).with_name("peer_counts.json").read_text())

# Between them these have every chip, type and layout. With more rounds, every recorded job runs.
JOBS = [
    ("gfx90a", "matmul float64 NN 512x512x512"),
    ("gfx942", "matmul float32 NT 512x512x512"),
    ("gfx942", "matmul float16 NN 512x512x512"),
    ("gfx1100", "matmul float16 NN 512x512x512"),
    ("gfx950", "matmul bfloat16 NN 512x512x512"),
    ("gfx1201", "matmul bfloat16 NN 512x512x512"),
    ("gfx950", "matmul float16 TT 512x512x512"),
    ("gfx1100", "matmul bfloat16 TN 512x512x512"),
    *((chip, "attention float16 causal 1024x128") for chip in ("gfx942", "gfx1201")),
    *((chip, "attention bfloat16 causal 1024x128") for chip in ("gfx950", "gfx1100")),
    *((chip, "layer") for chip in ("gfx942", "gfx950", "gfx1100", "gfx1201")),
]
if int(os.environ.get("CROSSWAVE_TEST_ROUNDS", 1)) > 1:
    JOBS = list(dict.fromkeys((each["chip"], each["job"]) for each in RECORDED))

# Those that docs/amd.md lists.
LOSSES = {
    ("gfx950", "attention bfloat16 full 512x128"): ["more other instructions"],
    ("gfx1100", "matmul float16 NN 496x464x528"): ["more global transactions in the loop"],
    ("gfx1201", "matmul float16 NN 496x464x528"): ["more global transactions in the loop"],
}


def case_of(chip, job):
    [case] = (each for each in cases.cases(find_target(chip)) if str(each) == job)
    return case


def recorded(chip, job):
    entries = (each for each in RECORDED if (each["chip"], each["job"]) == (chip, job))
    counts = {each["peer"]: [Counts(*part) for part in each["counts"]] for each in entries}
    return {name: Tally(whole, *(loop or [None]), 0, True) for name, (whole, *loop) in counts.items()}


@pytest.fixture(autouse=True)
def without_checks(monkeypatch):
    """They change no count, and the other tests of these kernels have them."""
    monkeypatch.setenv("CROSSWAVE_SIM_CHECKS", "0")


@pytest.mark.parametrize(("chip", "job"), JOBS)
def test_no_spills_no_conflicts_and_no_more_than_the_peers_least(chip, job):
    ours = count_ours(case_of(chip, job), cw.device(f"sim:{chip}"))
    comparison = Comparison(job, [], ours, recorded(chip, job), {})
    assert ours.correct
    assert len(comparison.ratios) == (4 if ours.loop else 2)
    assert comparison.shortfalls == LOSSES.get((chip, job), [])


def test_a_worse_count_is_a_shortfall():
    peers = recorded("gfx942", "layer")
    whole = peers["IREE"].whole
    worse = replace(whole, global_transactions=whole.global_transactions + 1)
    shortfalls = Comparison("layer", [], Tally(worse, None, 1, True), peers, {}).shortfalls
    assert shortfalls == ["spills", "bank conflicts", "more global transactions"]


def test_triton_still_has_the_recorded_counts():
    pytest.importorskip("triton")
    chip, job, peer = "gfx942", "matmul float16 NN 128x128x512", "Triton 128x128x64, 4 waves"
    case, device = case_of(chip, job), cw.device(f"sim:{chip}")
    tally = count_peer(case, device, case.peers(device.target)[peer])
    assert tally.correct
    assert Comparison(job, [], count_ours(case, device), {peer: tally}, {}).shortfalls == []
    if version("triton") in {each["release"] for each in RECORDED if each["peer"] == peer}:
        assert tally == recorded(chip, job)[peer]


def large_product(chip, dtype, size):
    a = cw.Array(PlanBuilder().empty((size, size), np.dtype(dtype)))
    [launch] = plan_for_target(cw.jit(lambda a, b: a @ b), chip, a, a).launches
    return launch


@pytest.mark.parametrize(("chip", "dtype"), [("gfx942", cw.float16), ("gfx1201", cw.bfloat16)])
@pytest.mark.parametrize("size", [4096, 8192])
def test_what_is_counted_is_the_binary_of_a_large_product(chip, dtype, size):
    small = cw.Array(PlanBuilder().empty((512, 512), np.dtype(dtype)))
    alone = replace(find_target(chip), multiprocessors=1)
    [counted] = plan_for_target(cw.jit(lambda a, b: a @ b), alone, small, small).launches
    assert counted.program.binary == large_product(chip, dtype, size).program.binary


@pytest.mark.skipif(not shutil.which("llvm-objdump-22"), reason="llvm-22 is not installed")
def test_every_copy_to_lds_is_awaited_before_the_barrier_that_publishes_it(tmp_path):
    """The simulator finishes these copies at once, so the order of the instructions must show it."""
    (tmp_path / "kernel").write_bytes(large_product("gfx950", cw.bfloat16, 8192).program.binary)
    listing = subprocess.check_output(["llvm-objdump-22", "-d", tmp_path / "kernel"], text=True)
    events = re.findall(r"offen lds|s_barrier|vmcnt\(\d+\)", listing)
    tile, arrival = ["offen lds"] * 16, ["vmcnt(16)", "s_barrier"]
    before, loop = [*tile, *tile, *arrival], ["s_barrier", *tile, *arrival]
    assert events[: len(before + loop) + 1] == [*before, *loop, "vmcnt(0)"]
