"""The CPU driver and its pool of threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crosswave as cw
from crosswave.runtime.cpu import CpuDriver
from crosswave.runtime.driver import ALIGNMENT


@cw.kernel
def count_visits(visits, rounds):
    for _ in range(rounds):
        visits[cw.global_id(0)] += 1


def visit(groups):
    visits = np.zeros(groups * 16 + 16, np.int32)
    count_visits(visits, 3, groups=groups, group=16)
    return (visits[:-16] == 3).all() and not visits[-16:].any()


def in_new_process(script, threads):
    preamble = f"import os, runpy, sys\nvisit = runpy.run_path({__file__!r})['visit']\n"
    environment = {**os.environ, "CROSSWAVE_CPU_THREADS": threads}
    command = [sys.executable, "-c", preamble + script]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


def test_python_threads_launch_at_once():
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(visit, [1, 2, 3, 17, 1000, 4099] * 30))


def test_every_group_runs_once_before_and_after_a_fork():
    script = """
def works():
    return all(visit(groups) for groups in [*range(1, 60), 10_007] * 3)
before = len(os.listdir("/proc/self/task"))
print(works(), len(os.listdir("/proc/self/task")) - before, flush=True)
if os.fork() == 0:
    sys.exit(0 if works() else 1)
print(os.wait()[1], works())
"""
    finished = in_new_process(script, threads="5")
    assert (finished.returncode, finished.stdout.split()) == (0, ["True", "4", "0", "True"]), finished.stderr


@cw.kernel
def pass_along(counts):
    group = cw.group_id(0)
    while cw.atomic_add(counts, group, 0) == 0:
        pass
    cw.atomic_exchange(counts, group + 1, counts[group] + 1)


def test_a_group_may_wait_for_the_one_before():
    script = f"""
import numpy as np
pass_along = runpy.run_path({__file__!r})["pass_along"]
for _ in range(2):
    counts = np.eye(1, 101, dtype=np.int32)[0]
    pass_along(counts, groups=100, group=1)
    print(counts[-1])
"""
    assert in_new_process(script, threads="2").stdout.split() == ["101", "101"]


@pytest.mark.parametrize("setting", ["0", "-2", "many"])
def test_a_senseless_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("CROSSWAVE_CPU_THREADS", setting)
    with pytest.raises(cw.ArgumentError, match=f"CROSSWAVE_CPU_THREADS is '{setting}'"):
        CpuDriver()


def test_allocation():
    driver = CpuDriver()
    addresses = [driver.allocate(size) for size in (0, 1, 1000)]
    assert len(set(addresses)) == 3
    assert all(address % ALIGNMENT == 0 for address in addresses)
    for size in (2**60, 2**70):
        with pytest.raises(cw.OutOfMemoryError, match=f"{size:,} bytes"):
            driver.allocate(size)
