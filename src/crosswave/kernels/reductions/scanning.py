"""One kernel for running sums and products.

Where groups share a row, each needs the total of the chunks before its own. They pass those on through a `Relay`
if they can, and otherwise a reduction finds them first.
"""

import dataclasses

import crosswave.lang as cw
from crosswave.kernels.reductions.arranging import arrange
from crosswave.kernels.reductions.folding import Workspace, plan_shared_passes, resume
from crosswave.kernels.reductions.operators import Operator, State
from crosswave.kernels.reductions.problems import Allocator, Problem
from crosswave.kernels.reductions.relay import Relay, plan_relay
from crosswave.kernels.reductions.walking import Rows
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Target

# While some groups wait for totals, others on the same multiprocessor must keep its memory busy.
_GROUPS_THAT_RELAY = 5


@kernel
def scan_rows(problem: Problem, rows: Rows, finished: tuple[Workspace, ...], relay: Relay | None) -> None:
    """The problem has one pass with one operator, and its function takes the total so far."""
    tile = rows.tile
    (current,) = problem.passes
    (operator,) = current.operators
    known = tuple((*elements, *problem.scalars) for elements in rows.load_for_rows(problem.row_inputs))
    if relay is not None:
        cw.occupancy(_GROUPS_THAT_RELAY)
    chunk = cw.group_id(0) if relay is None else relay.draw_ticket()
    carried = (operator.identity(),) * tile.height
    if finished:
        carried = tile.fold((operator,) * tile.height, resume(rows, (operator,), finished[0], chunk))
    for start in rows.starts(chunk):
        arguments = tuple(
            tuple((*elements, *known[place % tile.height]) for place, elements in enumerate(vector))
            for vector in rows.load(problem.inputs, rows.columns(start))
        )
        # What lies past the end of a row comes after all that is stored, so it needs no masking.
        terms = tuple(tuple(current.function(*each) for each in vector) for vector in arguments)
        runs = tuple(
            tuple(_running(operator, vector[row : row + tile.breadth]) for vector in terms)
            for row in range(tile.height)
        )
        preceding, totals = tile.scan(operator, tuple(tuple(run[-1] for run in row) for row in runs))
        if relay is not None:
            carried = (relay.exchange(tile, operator, chunk, totals[0]),)
        for number, column in enumerate(rows.columns(start)):
            states = (
                operator.combine(operator.combine(carried[row], preceding[row][number]), state)
                for row in range(tile.height)
                for state in runs[row][number]
            )
            pairs = zip(arguments[number], states, strict=True)
            rows.store(
                problem.outputs, column, tuple(problem.function(*each, *state) for each, state in pairs)
            )
        carried = tuple(operator.combine(*pair) for pair in zip(carried, totals, strict=True))


def _running(operator: Operator, states: tuple[State, ...]) -> tuple[State, ...]:
    totals = states[:1]
    for state in states[1:]:
        totals += (operator.combine(totals[-1], state),)
    return totals


def plan_scan(
    problem: Problem, row_rank: int, allocate: Allocator, target: Target, multiprocessors: int
) -> tuple[Launch, ...]:
    """The first `row_rank` axes of the problem's arrays number the rows."""
    arrangement = arrange(problem, row_rank, target, multiprocessors, scans=True)
    problem, rows, blocks, splits = arrangement
    finished: tuple[Workspace, ...] = ()
    relay = None
    if rows.tile.whole and splits > 1:
        launches, relay = plan_relay(blocks, splits, problem.passes[0].operators[0].dtype, allocate, target)
    else:
        totalling = arrangement._replace(problem=dataclasses.replace(problem, outputs=()))
        launches, finished = plan_shared_passes(totalling, allocate, target)
    geometry = {"groups": (splits, blocks), "group": (1, rows.tile.size)}
    scan = prepare_call(scan_rows, problem, rows, finished, relay, target=target, **geometry)
    return (*launches, *scan.launches)
