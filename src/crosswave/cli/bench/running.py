"""Runs suites: times each job's contenders, and reports as it goes."""

import json
import math
import sys
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import crosswave as cw
from crosswave.cli import timing
from crosswave.cli.bench.figures import Figures, geometric_means, print_suite
from crosswave.cli.bench.jobs import Bench, Contest, Job, Suite
from crosswave.errors import ArgumentError

_FULL = timing.Rounds(number=8, seconds=0.1)
_QUICK = timing.Rounds(number=4, seconds=0.01)

# A batch must be long enough to time, and its results must not all fit in the cache.
_BATCH_SECONDS = 2e-3
_MOST_REPLAYED_CALLS, _MOST_QUEUED_CALLS = 24, 200
_SHARE_FOR_RESULTS = 0.25
"""Of the memory that the inputs leave, for all the contenders' batches."""


def run_suites(bench: Bench, suites: Mapping[str, Suite], only: Sequence[str], output: Path | None) -> bool:
    """Gives whether every job ran and was right."""
    peer = f"PyTorch {bench.torch.__version__}" if bench.torch else "no PyTorch that supports it"
    print(f"{bench.device} ({bench.device.description}), with {peer}", flush=True)

    measured: dict[str, list[Figures]] = {}
    for name, suite in suites.items():
        for job in suite(bench):
            if only and not any(part in job.name for part in only):
                continue
            figures = _measure(job, bench)
            bench.release_memory()
            print(f"{name}: {figures.summary()}", file=sys.stderr, flush=True)
            measured.setdefault(name, []).append(figures)
            if output is not None:  # After each job, so that an interrupted run loses nothing.
                _write(output, bench, peer, measured)
        if name in measured:
            print_suite(name, measured[name])
    if not measured:
        raise ArgumentError(f"no job of {', '.join(suites)} was chosen, or runs on {bench.device}")
    return all(each.correct or each.left_out for figures in measured.values() for each in figures)


def _write(output: Path, bench: Bench, peer: str, measured: Mapping[str, list[Figures]]) -> None:
    suites = {
        name: {"jobs": [each.as_json() for each in figures], "geometric_means": geometric_means(figures)}
        for name, figures in measured.items()
    }
    report = {
        "device": bench.device.description,
        "target": bench.device.target.name,
        "version": cw.__version__,
        "peer": peer,
        "quick": bench.quick,
        "suites": suites,
    }
    output.write_text(json.dumps(report, indent=2) + "\n")


def _measure(job: Job, bench: Bench) -> Figures:
    """One job's failure, or a peer's, must not cost the rest of the run."""
    figures = Figures(job.name, job.group)
    try:
        contest = job.prepare()
        batches = _batches(contest, bench, figures)
        medians = timing.median_seconds(list(batches.values()), _QUICK if bench.quick else _FULL)
    except Exception as error:
        if _is_out_of_memory(error):
            figures.left_out = f"it needs more memory: {error}"
        else:
            traceback.print_exc()
            figures.failure = repr(error)
        return figures
    figures.peers = dict(zip(batches, medians, strict=True))
    figures.seconds = figures.peers.pop("")
    figures.error, figures.correct = float(contest.error), bool(contest.error <= contest.allowed_error)
    figures.flops, figures.bytes_moved = int(contest.flops), int(contest.bytes_moved)
    figures.notes = {**contest.notes, **figures.notes}
    return figures


def _is_out_of_memory(error: Exception) -> bool:
    """PyTorch's error for it is only a `RuntimeError`."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


def _batches(contest: Contest, bench: Bench, figures: Figures) -> dict[str, timing.Batch]:
    """Ours has no name. All are on one clock, or the ratio would count Python's overhead on one side only."""
    calls = {"": contest.ours, **contest.peers}
    figures.clock = contest.clock
    if contest.clock == "own":
        return {name: partial(call, 0, None) for name, call in calls.items()}

    most = _calls_that_fit(contest.ours, len(calls), bench)
    counts = {}
    for name, call in calls.items():
        try:
            call(0, None)  # Compiles and tunes, which cannot happen while a graph is captured.
            counts[name] = math.ceil(_BATCH_SECONDS / timing.queued(call, 1, bench.device)())
        except Exception as error:
            if not name:
                raise
            figures.failed_peers[name] = repr(error)

    if contest.clock == "device" and not bench.on_cpu:
        try:
            return {
                name: bench.batch(
                    calls[name], min(max(count, 3), _MOST_REPLAYED_CALLS, most), is_ours=not name
                )
                for name, count in counts.items()
            }
        except Exception as error:
            print(f"{figures.job}: timed from Python, since a capture raised {error!r}", file=sys.stderr)
        figures.notes["timed from"] = "Python"
        bench.release_memory()
    figures.clock = "host"
    return {name: _queued(calls[name], count, most, bench) for name, count in counts.items()}


def _calls_that_fit(ours: timing.Call, contenders: int, bench: Bench) -> int:
    before = bench.device.memory_statistics().bytes_in_use
    results = ours(0, None)
    size = bench.device.memory_statistics().bytes_in_use - before
    del results
    room = _SHARE_FOR_RESULTS * (bench.device.capabilities.memory_bytes - before) / contenders
    return max(int(room / max(size, 1)), 1)


def _queued(call: timing.Call, count: int, most: int, bench: Bench) -> timing.Batch:
    count = _MOST_QUEUED_CALLS if count > _MOST_REPLAYED_CALLS else count
    return timing.queued(call, min(count, most), bench.device)
