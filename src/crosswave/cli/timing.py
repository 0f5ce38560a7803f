"""Times several contenders for one job, so that none has the advantage of a cooler chip or a warmer cache."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from crosswave.runtime import Device

Call = Callable[[int, Any], Any]
"""Queues the job once, given a number by which to rotate its inputs and a stream (None for the default)."""

Batch = Callable[[], float]
"""Runs the job some number of times, and gives the seconds for each."""


class Rounds(NamedTuple):
    number: int
    seconds: float
    """The least that a contender runs for in each."""


def queued(call: Call, count: int, device: Device) -> Batch:
    """Calls from Python, whose overhead counts wherever it is longer than the work."""

    def run() -> float:
        device.synchronize()
        start = time.perf_counter()
        results = [call(number, None) for number in range(count)]
        device.synchronize()
        return (time.perf_counter() - start) / len(results)

    return run


def replayed_by_torch(call: Call, count: int, torch: Any) -> Batch:
    """Replays of a graph of PyTorch's, which leave Python out. Each call in it writes to memory of its own."""
    graph = torch.cuda.CUDAGraph()
    # A capture that fails does not put the stream back.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        results = [call(number, torch.cuda.current_stream()) for number in range(count)]
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def run() -> float:
        graph.replay()  # Keeps the GPU busy while the timed replay is queued.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / len(results)

    return run


def replayed(call: Call, count: int, device: Device) -> Batch:
    """The same with a graph of Crosswave's, which cannot hold PyTorch's allocations."""
    with device.capture() as graph:
        results = [call(number, device.current_stream()) for number in range(count)]
    stream = device.current_stream()

    def run() -> float:
        graph.replay()
        start = stream.record()
        graph.replay()
        return stream.record().seconds_since(start) / len(results)

    return run


def median_seconds(batches: Sequence[Batch], rounds: Rounds) -> list[float]:
    """Contenders take turns, each for long enough that the clock settles to its power draw."""
    samples: list[list[float]] = [[] for _ in batches]
    order = list(zip(batches, samples, strict=True))
    for number in range(rounds.number):
        # Whoever goes first has the cooler chip.
        for batch, seconds in reversed(order) if number % 2 else order:
            deadline = time.perf_counter() + rounds.seconds
            turn = [batch()]
            while time.perf_counter() < deadline:
                turn.append(batch())
            seconds.append(statistics.median(turn))
    return [statistics.median(seconds) for seconds in samples]


def as_text(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
