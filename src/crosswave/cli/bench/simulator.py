"""`crosswave bench` on a simulated device: counts of machine code, and the simulator's own speed and memory.

None of it is a GPU's time. Each timed job runs in new processes with a cache of their own, so that a first run
really is one.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import crosswave as cw
from crosswave.cli import timing, workloads
from crosswave.cli.bench.counts.cases import cases
from crosswave.cli.bench.counts.comparison import compare, print_comparisons
from crosswave.cli.tables import print_table
from crosswave.errors import ArgumentError, DeviceError
from crosswave.runtime import Device

SUITES = "counts", "simulator"

_LATER_RUNS = 5
_SCALE = 10


@cw.kernel
def _saxpy_kernel(y: Any, x: Any, a: Any) -> None:
    i = cw.global_id(0)
    y[i] += a * x[i]


def _saxpy(y: cw.Array, x: cw.Array) -> cw.Array:
    _saxpy_kernel(y, x, 2.0, ndrange=y.shape)
    return y


class _Job(NamedTuple):
    shapes: Callable[[int], list[tuple[int, ...]]]  # of the inputs, for a multiple of the work
    dtype: type[np.floating[Any]]
    run: Callable[..., cw.Array]
    reference: Callable[..., np.ndarray]


_JOBS = {
    "saxpy, 2^20 elements": _Job(
        lambda scale: [(scale << 20,)] * 2, np.float32, _saxpy, lambda y, x: y + 2 * x
    ),
    # A deeper product keeps its tiles, and so its instructions for each multiplication.
    "float16 matmul, 512 cubed": _Job(
        lambda scale: [(512, 512 * scale), (512 * scale, 512)], np.float16, cw.matmul, np.matmul
    ),
}


class _Sample(NamedTuple):
    """What one process measured."""

    first: float
    later: float
    numpy: float
    memory: float | None
    """The peak during later runs, as a multiple of the buffers, which it includes."""
    correct: bool


@dataclass
class _Figures:
    job: str
    first_cold_seconds: float
    first_warm_seconds: float
    later_seconds: float
    unchecked_seconds: float
    numpy_seconds: float
    scaled_seconds: float
    scaled_memory: float | None
    correct: bool

    def column(self) -> dict[str, str]:
        later, text = self.later_seconds, timing.as_text
        return {
            "first run, empty cache": text(self.first_cold_seconds),
            "first run, warm cache": text(self.first_warm_seconds),
            "later runs": text(later),
            "later runs, checks off": text(self.unchecked_seconds),
            "NumPy, in float32": text(self.numpy_seconds),
            f"time for {_SCALE}x the work": f"{self.scaled_seconds / later:.1f}x",
            "its peak memory over its buffers": f"{self.scaled_memory:.1f}x" if self.scaled_memory else "-",
            "results": "right" if self.correct else "WRONG",
        }


def _resident_bytes(field: str) -> int | None:
    """Linux's figure for this process, now (VmRSS) or at its peak (VmHWM)."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) << 10 if found else None


def _forget_peak() -> bool:
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _sample(device: str, job: _Job, scale: int) -> _Sample:
    generator = np.random.default_rng(0)
    inputs = [generator.standard_normal(shape).astype(job.dtype) for shape in job.shapes(scale)]
    arrays = [cw.array(each, device=device) for each in inputs]

    def run() -> cw.Array:
        result = job.run(*arrays)
        cw.synchronize(device)
        return result

    results: list[cw.Array] = []
    first = _seconds(lambda: results.append(run()))
    expected = job.reference(*(each.astype(np.float64) for each in inputs))
    correct = workloads.relative_error(results.pop().numpy(), expected) <= workloads.allowed_error(job.dtype)

    statistics = cw.device(device).memory_statistics()
    before = _resident_bytes("VmRSS") if _forget_peak() else None
    later = min(_seconds(run) for _ in range(_LATER_RUNS))
    peak = _resident_bytes("VmHWM")
    memory = 1 + (peak - before) / statistics.peak_bytes_in_use if before and peak else None

    singles = [each.astype(np.float32) for each in inputs]
    numpy = min(_seconds(lambda: job.reference(*singles)) for _ in range(_LATER_RUNS))
    return _Sample(first, later, numpy, memory, correct)


def _sample_apart(device: Device, name: str, cache: str, scale: int = 1, *, checks: bool = True) -> _Sample:
    settings = {
        "CROSSWAVE_CACHE_DIR": cache,
        "CROSSWAVE_SIM_CHECKS": str(int(checks)),
        # The C library would otherwise keep freed memory, and so hide part of the next peak.
        **({"MALLOC_MMAP_THRESHOLD_": str(1 << 17)} if scale > 1 else {}),
    }
    script = f"import sys; from {__name__} import _print_sample; _print_sample(*sys.argv[1:])"
    command = [sys.executable, "-c", script, device.name, name, str(scale)]
    process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if process.returncode:
        raise DeviceError(f"the benchmark of {name} failed on {device}:\n{process.stderr}")
    return _Sample(*json.loads(process.stdout))


def _measure(device: Device, name: str) -> _Figures:
    print(f"timing {name}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(prefix="crosswave-bench-") as cache:
        cold, warm = (_sample_apart(device, name, cache) for _ in range(2))
        unchecked = _sample_apart(device, name, cache, checks=False)
        scaled = _sample_apart(device, name, cache, _SCALE)
    return _Figures(
        job=name,
        first_cold_seconds=cold.first,
        first_warm_seconds=warm.first,
        later_seconds=min(cold.later, warm.later),
        unchecked_seconds=unchecked.later,
        numpy_seconds=min(cold.numpy, warm.numpy),
        scaled_seconds=scaled.later,
        scaled_memory=scaled.memory,
        correct=all(each.correct for each in (cold, warm, unchecked, scaled)),
    )


def _print_speed(device: Device, figures: list[_Figures]) -> None:
    print(
        f"{device}: the simulator's own speed on this host, with checks on. It is not a GPU's.\n", flush=True
    )
    columns = [each.column() for each in figures]
    rows = ([heading, *(column[heading] for column in columns)] for heading in columns[0])
    print_table(["", *(each.job for each in figures)], rows)


def run_simulator_benchmarks(
    device: Device,
    output: Path | None,
    suites: Sequence[str] = (),
    only: Sequence[str] = (),
    quick: bool = False,
) -> bool:
    """Gives whether every result was right. Unless they are asked for, most layouts and types are not counted."""
    if others := [name for name in suites if name not in SUITES]:
        raise ArgumentError(
            f"{device} has the suites {' and '.join(SUITES)}, not {others[0]!r}: "
            "the others need a real device, since its times are not a GPU's"
        )

    def is_chosen(suite: str, job: str) -> bool:
        return suite in (suites or SUITES) and (not only or any(part in job for part in only))

    every_case = cases(device.target, quick or not (suites or only))
    counted = [case for case in every_case if is_chosen("counts", str(case))]
    timed = [name for name in _JOBS if is_chosen("simulator", name)]
    if not counted and not timed:
        raise ArgumentError(f"no job of {', '.join(suites or SUITES)} was chosen")

    report: dict[str, Any] = {"device": device.description, "simulated": True, "counts": [], "jobs": []}

    def record(section: str, entry: dict[str, Any]) -> None:
        report[section].append(entry)
        if output is not None:  # After each job, so that an interrupted run loses nothing.
            output.write_text(json.dumps(report, indent=2) + "\n")

    comparisons, figures = [], []
    for case in counted:
        comparisons.append(comparison := compare(case, device))
        record(
            "counts", asdict(comparison) | {"ratios": comparison.ratios, "shortfalls": comparison.shortfalls}
        )
    if comparisons:
        print_comparisons(device, comparisons)
    for name in timed:
        figures.append(_measure(device, name))
        record("jobs", asdict(figures[-1]))
    if figures:
        _print_speed(device, figures)
    return all(each.ours.correct for each in comparisons) and all(each.correct for each in figures)


def _print_sample(device: str, name: str, scale: str) -> None:
    print(json.dumps(_sample(device, _JOBS[name], int(scale))))
