"""What a suite is made of: jobs, each a contest between Crosswave and its peers."""

import gc
import importlib
import importlib.util
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Literal

import numpy as np

import crosswave as cw
from crosswave import runtime
from crosswave.cli import timing, workloads
from crosswave.cli.timing import Call
from crosswave.runtime import Device

Clock = Literal["device", "host", "own"]
"""What is timed.

- "device": the work alone. On a GPU the calls are replayed from a graph, so they must not synchronise.
- "host": calls from Python, up to the end of their work, by the wall clock.
- "own": each call times itself, and returns its seconds.
"""


@dataclass(frozen=True)
class Contest:
    ours: Call
    peers: Mapping[str, Call]
    """The fastest counts."""
    error: float
    """Of our result, against an independent reference."""
    allowed_error: float
    flops: int = 0
    bytes_moved: int = 0
    clock: Clock = "device"
    notes: Mapping[str, str | float] = field(default_factory=dict)
    """More columns for the table."""


@dataclass(frozen=True)
class Job:
    name: str
    prepare: Callable[[], Contest]
    """Called when the job's turn comes, since inputs are large."""
    group: str = ""
    """The jobs of a group get a geometric mean of their own."""


@cw.kernel
def _draw(out: Any, seed: Any) -> None:
    i = cw.global_id(0)
    if out.dtype.kind == "c":
        out[i] = complex(cw.random.normal(seed, 2 * i), cw.random.normal(seed, 2 * i + 1))
    else:
        out[i] = cw.random.normal(seed, i)


@dataclass(frozen=True)
class Bench:
    """Where and how the suites run."""

    device: Device
    quick: bool = False
    _seeds: Iterator[int] = field(default_factory=itertools.count, repr=False)

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def on_amd(self) -> bool:
        return self.device.target.backend == "amdgpu"

    @cached_property
    def torch(self) -> Any:
        """The module, or None if it is missing or does not support the device."""
        if self.on_amd:
            # Otherwise PyTorch transposes channels-last images for MIOpen, which would flatter us.
            os.environ.setdefault("PYTORCH_MIOPEN_SUGGEST_NHWC", "1")
        torch = optional_module("torch")
        if torch is None or self.on_cpu:
            return torch
        if not torch.cuda.is_available() or (torch.version.hip is not None) != self.on_amd:
            return None
        torch.cuda.set_device(self.device._ordinal)
        torch.backends.cudnn.benchmark = True
        return torch

    def batch(self, call: Call, count: int, is_ours: bool = True) -> timing.Batch:
        """Times the device's work alone, as far as the device allows. The call must have run before.

        Each library takes back the memory that a graph used only if the graph was its own.
        """
        if self.on_cpu:
            return timing.queued(call, count, self.device)
        if self.torch and not is_ours:
            return timing.replayed_by_torch(call, count, self.torch)
        return timing.replayed(call, count, self.device)

    def release_memory(self) -> None:
        """Neither library can ask for what the other has cached."""
        gc.collect()
        self.device.empty_cache()
        if self.torch and not self.on_cpu:
            self.torch.cuda.empty_cache()

    def random(self, shape: Sequence[int], dtype: Any) -> cw.Array:
        """Standard normal numbers, drawn on the device, since NumPy would take longer than the timing."""
        array = cw.empty(math.prod(shape), dtype, device=self.device)
        _draw(array, next(self._seeds), ndrange=array.shape)
        return array.reshape(tuple(shape))

    def jitted(
        self,
        function: Any,
        input_sets: Sequence[Sequence[Any]],
        error: Callable[[list[Any]], float],
        peers: Callable[[Any], Mapping[str, Callable[..., Any]]],
        *,
        flops: int = 0,
        bytes_moved: int = 0,
        allowed_error: float | None = None,
        downloads: bool = True,
    ) -> Contest:
        """The usual contest: a jitted function of arrays against functions of the same arrays as tensors.

        The sets of inputs rotate. `error` is given the results for the first set, in NumPy if `downloads`.
        `peers` is given `torch`.
        """
        arrays = [[self._on_device(each) for each in inputs] for inputs in input_sets]
        report = function.plan(*arrays[0])
        allocations = self.device.memory_statistics().allocations
        results = function(*arrays[0])
        results = results if isinstance(results, tuple | list) else [results]
        temporaries = self.device.memory_statistics().allocations - allocations - len(results)

        views = [[runtime.as_view(each) for each in inputs] for inputs in arrays]
        rivals = {}
        if self.torch:
            try:
                tensors = [[self.torch.from_dlpack(each) for each in inputs] for inputs in arrays]
                rivals = {name: rotating(peer, tensors) for name, peer in peers(self.torch).items()}
            except Exception as failure:  # This build may lack a type or a function.
                rivals = {"PyTorch": partial(_raise, failure)}
        return Contest(
            lambda number, stream: report.plan.run(self.device, views[number % len(views)], stream),
            rivals,
            error([result.numpy() if downloads else result for result in results]),
            workloads.allowed_error(results[0].dtype) if allowed_error is None else allowed_error,
            flops,
            bytes_moved,
            notes={"launches": len(report.steps), "temporaries": temporaries},
        )

    def _on_device(self, array: Any) -> cw.Array:
        return cw.array(array, device=self.device) if isinstance(array, np.ndarray) else cw.from_dlpack(array)


Suite = Callable[[Bench], Iterable[Job]]


def rotating(function: Callable[..., Any], argument_sets: Sequence[Sequence[Any]]) -> Call:
    """For a function that queues its work on PyTorch's current stream."""
    return lambda number, stream: function(*argument_sets[number % len(argument_sets)])


def _raise(failure: Exception, number: int, stream: Any) -> None:
    raise failure


@cache
def optional_module(name: str) -> Any:
    """None if it is missing or broken. One that was built for another vendor's GPU often fails to import."""
    if importlib.util.find_spec(name) is None:
        return None
    try:
        return importlib.import_module(name)
    except Exception as error:
        print(f"{name} is left out, since importing it raised {error!r}", file=sys.stderr)
        return None
