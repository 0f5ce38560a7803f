"""A contraction's numbered slices, and one device's sum of those that it is given."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from crosswave.distributed.blocks import piece_length
from crosswave.dtypes import UINT8, DType, accumulator_for
from crosswave.graph import operations
from crosswave.graph.einsum import rules
from crosswave.graph.einsum.memory import Footprint
from crosswave.graph.einsum.network import Network
from crosswave.graph.einsum.slicing import add_slices
from crosswave.graph.einsum.steps import Arithmetic, as_output, with_legs, zero
from crosswave.graph.einsum.trees import Pairs, Tree
from crosswave.graph.nodes import Graph, Node
from crosswave.graph.planning import plan_graph
from crosswave.graph.tracing import Trace
from crosswave.launch.arguments import bind_view
from crosswave.launch.constants import Memo
from crosswave.runtime import Device, Plan, Region, Repeat, View
from crosswave.runtime.repeating import point_runner
from crosswave.tensor.arrays import Array, wrap
from crosswave.tensor.creation import full
from crosswave.tensor.dispatch import dispatch


class Problem(NamedTuple):
    """What is to be computed, but for the operands' values."""

    network: Network
    types: tuple[DType, ...]
    dtype: DType
    semiring: str

    @property
    def arithmetic(self) -> Arithmetic:
        """Slices may have been cut to fill the memory limit, so none of it is spare."""
        return Arithmetic(self.semiring, self.dtype, rules.total_dtype_for(self.dtype), spare_bytes=0)

    def footprint(self, tree: Tree, joins_devices: bool) -> Footprint:
        """Totals are joined by pieces. Another device's is copied and added, and MPI needs a narrow one widened."""
        dtype = self.arithmetic.last_dtype
        wide = accumulator_for(dtype)
        each = max(2 * dtype.itemsize if joins_devices else 0, 0 if wide == dtype else wide.itemsize)
        spare = each * piece_length(math.prod(self.network.open_shape))
        alone = rules.footprint_of(tree, self.types, self.dtype, self.semiring)
        return dataclasses.replace(alone, keeps_total=True, spare_bytes=spare)


class Slicing(NamedTuple):
    """The plan that all ranks follow. It settles what a slice's number means."""

    pairs: Pairs
    cuts: tuple[tuple[int, int], ...]
    """Each sliced label, slowest first, and the number of its blocks."""

    @property
    def slice_count(self) -> int:
        return math.prod(blocks for _, blocks in self.cuts)


_programs: Memo[Hashable, tuple[Plan, Repeat]] = Memo()


class Worker:
    """A device's `total`, which starts as the sum of no slices. Its work goes to the stream that was current."""

    def __init__(self, problem: Problem, slicing: Slicing, operands: Sequence[Array], device: Device) -> None:
        self._problem = problem
        self._zero = zero(problem.semiring, problem.arithmetic.last_dtype).value
        self.total = full(problem.network.open_shape, self._zero, problem.arithmetic.last_dtype, device)
        self.stream = device.current_stream()
        placed = (each if each.device is device else each.to(device) for each in operands)
        self._views = [each.__crosswave_view__ for each in (*placed, self.total)]
        self._slicing = slicing
        self._run_slice: Callable[[int], None] | None = None

    def add(self, number: int) -> None:
        """Queues one slice. The first also computes what all slices share."""
        if self.total.size == 0:
            return
        if self._run_slice is None:
            device = self.stream.device
            shared, loop = _program(self._problem, self._slicing, self._views, device)
            starts = shared.run(device, self._views, self.stream)
            self._run_slice = point_runner(loop, loop.body.bind(device), self.stream, starts)
        self._run_slice(number)

    def clear(self) -> None:
        """For once the total has been counted elsewhere."""
        self.total[...] = self._zero

    def release(self) -> None:
        """Frees what the slices share."""
        self._run_slice = None

    def result(self) -> Array:
        problem = self._problem
        if self.total.dtype == problem.dtype and self.total.size == math.prod(problem.network.shape) != 0:
            return self.total.reshape(problem.network.shape)
        return wrap(dispatch("einsum", _as_result, (self.total,), (problem,)))


def _as_result(graph: Graph, total: Node, problem: Problem) -> Node:
    result = as_output(graph, total, problem.network, problem.semiring)
    return operations.copy(graph, operations.convert(graph, result, problem.dtype, "einsum"))


def _program(problem: Problem, slicing: Slicing, views: list[View], device: Device) -> tuple[Plan, Repeat]:
    """The loop over slices, and a plan of the steps before it, whose results are where the loop's inputs start."""
    key = (problem, slicing, device, *((view.binding or bind_view(view))[0] for view in views))
    program = _programs.get(key)
    if program is None:
        whole = _planned(problem, slicing, views, device)
        *steps, loop = whole.steps
        assert isinstance(loop, Repeat)
        starts = tuple(Region(address, (), (), UINT8) for address in loop.inputs)
        program = _programs.keep(key, (Plan(whole.buffers, tuple(steps), starts), loop))
    return program


def _planned(problem: Problem, slicing: Slicing, views: list[View], device: Device) -> Plan:
    trace, network = Trace("einsum", device), problem.network
    *operands, total = map(trace.array_argument, views)
    legs = [with_legs(trace.graph, *each) for each in zip(operands, network.terms, network.legs, strict=True)]
    add_slices(trace.graph, Tree(network, slicing.pairs), dict(slicing.cuts), legs, problem.arithmetic, total)
    return plan_graph(trace.graph, [], device.target, device.multiprocessors).plan
