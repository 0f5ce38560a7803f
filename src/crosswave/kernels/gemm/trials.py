"""Times a product's launches apart from their program, on random numbers in memory of their own."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import crosswave.lang as cw
from crosswave import dtypes, runtime
from crosswave.dtypes import DType
from crosswave.kernels.gemm.problem import Product
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel
from crosswave.runtime import Device, Launch, Placeholder, Plan, ScalarInput, View, contiguous_strides
from crosswave.runtime.memory import aligned

_ROUNDS = 5
_ROUND_SECONDS = 2e-3
_MOST_RUNS = 64


@kernel
def _randomise(out: Any) -> None:
    """Zeros would draw less power than real data, and run faster."""
    out[cw.global_id(0)] = cw.random.normal(0, cw.global_id(0))


def _buffer_number(view: View) -> int:
    assert isinstance(view.buffer, Placeholder)
    return view.buffer.number


class Trials:
    def __init__(self, product: Product, device: Device) -> None:
        self._device = device
        self._views = [each.view for each in (*product.factors, *product.inputs, *product.outputs)]

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> View:
        number = 1 + max(map(_buffer_number, self._views))
        self._views.append(View(Placeholder(number), 0, shape, contiguous_strides(shape), dtype))
        return self._views[-1]

    def seconds(self, contenders: Sequence[Sequence[Launch]]) -> list[float]:
        """They take turns, so that none has a cooler chip."""
        inputs = self._stand_ins()
        timers = [self._timer(launches, inputs) for launches in contenders]
        rounds = [[timer() for timer in timers] for _ in range(_ROUNDS)]
        return [statistics.median(each) for each in zip(*rounds, strict=True)]

    def _stand_ins(self) -> list[View]:
        """For each of the plan's buffers, memory that covers what the product touches of it."""
        by_buffer: dict[int, list[View]] = {}
        for view in self._views:
            by_buffer.setdefault(_buffer_number(view), []).append(view)
        unused = runtime.empty((1,), dtypes.UINT8, self._device)
        numbers = range(max(by_buffer) + 1)
        return [self._stand_in(by_buffer[each]) if each in by_buffer else unused for each in numbers]

    def _stand_in(self, views: list[View]) -> View:
        ends = [view.offset + end for view in views for end in view.byte_span()]
        before, dtype = aligned(max(-min(ends), 0)), views[0].dtype
        memory = runtime.empty((covering(before + max(*ends, 1), dtype.itemsize),), dtype, self._device)
        _randomise(memory, ndrange=memory.shape)
        return memory[before // dtype.itemsize :]

    def _timer(self, launches: Sequence[Launch], inputs: list[View]) -> Callable[[], float]:
        device = self._device
        numbers = [
            each.number for launch in launches for each in launch.arguments if isinstance(each, ScalarInput)
        ]
        scalars = (1,) * (max(numbers, default=-1) + 1)
        plan = Plan((None,) * len(inputs), tuple(launches), (), len(scalars))

        def run(count: int = 1) -> None:
            for _ in range(count):
                plan.run(device, inputs, None, scalars)

        def timed(work: Callable[[], None]) -> float:
            device.synchronize()
            start = time.perf_counter()
            work()
            device.synchronize()
            return time.perf_counter() - start

        run()
        count = min(math.ceil(_ROUND_SECONDS / timed(run)), _MOST_RUNS)
        # A graph leaves out Python's time, which is longer than a small product's.
        with device.capture() as graph:
            run(count)
        return lambda: timed(graph.replay) / count
