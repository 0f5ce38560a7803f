"""One kernel for all reductions: any number of passes along each row, and stores that use their totals.

Where a few rows are too long for a group each, groups share them. A launch then makes only one of the passes
and leaves each group's state in a workspace, and the later launches begin by combining those.
"""

from typing import Any

import crosswave.lang as cw
from crosswave.kernels.layouts import load_run, store_run
from crosswave.kernels.reductions.arranging import Arrangement, arrange, for_combining
from crosswave.kernels.reductions.operators import Operator, State, choose
from crosswave.kernels.reductions.problems import Allocator, Pass, Problem
from crosswave.kernels.reductions.walking import Column, Rows
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Target

Workspace = tuple[tuple[Any, ...], ...]
"""For each operator of a pass, and each part of its state, an array with an axis of chunks and one of rows."""


@kernel
def reduce_rows(
    problem: Problem,
    rows: Rows,
    finished: tuple[Workspace, ...],
    unfinished: Workspace | None,
) -> None:
    """`finished` holds what earlier launches found. With `unfinished`, this one stops after the next pass."""
    height = rows.tile.height
    known = tuple((*elements, *problem.scalars) for elements in rows.load_for_rows(problem.row_inputs))
    held = rows.load(problem.inputs, rows.columns(0)) if rows.tile.whole else None
    for number, current in enumerate(problem.passes):
        operators = current.operators
        if number < len(finished):
            states = resume(rows, operators, finished[number], len(finished[number][0][0]))
        else:
            stores = problem.stores_early and number == len(problem.passes) - 1
            states = _walk(problem, rows, number, known, held, stores)
        states = rows.tile.fold(operators * height, states)
        if unfinished is not None and number == len(finished):
            _suspend(rows, states, unfinished)
            return
        totals = tuple(
            operator.finish(state) for operator, state in zip(operators * height, states, strict=True)
        )
        count = len(operators)
        known = tuple((*known[row], *totals[row * count : (row + 1) * count]) for row in range(height))
    if problem.walks > len(problem.passes) and rows.has_row():
        _walk(problem, rows, len(problem.passes), known, held, stores=True)
    if (rows.tile.lane() == 0) & (cw.group_id(0) == 0):
        rows.store(problem.row_outputs, None, tuple(problem.row_function(*each) for each in known))


def _nothing(*values: Any) -> tuple[()]:
    return ()


def _walk(
    problem: Problem, rows: Rows, number: int, known: tuple[Any, ...], held: Any, stores: bool
) -> tuple[State, ...]:
    """This work-item's state for each of its rows, and within that for each operator of the pass of this number.

    A walk after the last pass only stores.
    """
    tile = rows.tile
    current = problem.passes[number] if number < len(problem.passes) else Pass(_nothing, ())
    operators = current.operators * tile.height

    def visit(rows: Rows, column: Column, vector: tuple[Any, ...]) -> tuple[State, ...]:
        arguments = tuple((*each, *known[place % tile.height]) for place, each in enumerate(vector))
        if stores:
            rows.store(problem.outputs, column, tuple(problem.function(*each) for each in arguments))
        return _fold_vector(rows, current, column, tuple(current.function(*each) for each in arguments))

    def step(states: tuple[State, ...], columns: tuple[Column, ...]) -> tuple[State, ...]:
        vectors = zip(columns, _elements(problem, rows, columns, held), strict=True)
        found = tuple(visit(rows, column, vector) for column, vector in vectors)
        return tuple(
            operator.combine(state, operator.combine_all(more, in_order=True), in_order=True)
            for operator, state, more in zip(operators, states, zip(*found, strict=True), strict=True)
        )

    states = tuple(operator.identity() for operator in operators)
    if rows.ends is not None:
        singles, loose = rows.loose_element()
        element = singles.load_at(problem.inputs, loose)
    if tile.whole:
        states = step(states, rows.columns(0))
    elif rows.has_row():
        first, end = rows.stretch(cw.group_id(0))
        rest = end - (end - first) % tile.step
        # Going back and forth, a walk begins with what the last one left in the caches.
        is_backward = number % 2 == 1 and not any(operator.locates for operator in operators)
        for start in range(first, rest, tile.step):
            turned = max(first + rest - tile.step - start, 0) if is_backward else start
            states = step(states, rows.full_columns(turned))
        if rest < end:
            states = step(states, rows.columns(rest))
    if rows.ends is not None and cw.ballot(loose.inside):
        pairs = zip(operators, states, visit(singles, loose, element), strict=True)
        states = tuple(operator.combine(state, more) for operator, state, more in pairs)
    return states


def _elements(problem: Problem, rows: Rows, columns: tuple[Column, ...], held: Any) -> tuple[Any, ...]:
    """What only the stores read is not worth holding. The compiler drops the loads that nothing uses."""
    loaded = rows.load(problem.inputs, columns)
    if held is None:
        return loaded
    return tuple(
        tuple((*old[: problem.reduced], *new[problem.reduced :]) for old, new in zip(*vectors, strict=True))
        for vectors in zip(held, loaded, strict=True)
    )


def _fold_vector(rows: Rows, current: Pass, column: Column, terms: tuple[Any, ...]) -> tuple[State, ...]:
    first = rows.position(column)
    states: tuple[State, ...] = ()
    for row in cw.unroll(range(rows.tile.height)):
        for number, operator in enumerate(current.operators):
            run = tuple(
                operator.start(terms[row + at][number], first + at) for at in range(rows.tile.breadth)
            )
            states += (choose(column.inside, operator.combine_all(run, in_order=True), operator.identity()),)
    return states


def _suspend(rows: Rows, states: tuple[State, ...], workspace: Workspace) -> None:
    if (rows.tile.lane() == 0) & rows.has_row():
        index = cw.group_id(0), rows.row() * rows.tile.height
        for number, arrays in enumerate(workspace):
            for part, array in enumerate(arrays):
                store_run(array, index, tuple(state[part] for state in states[number :: len(workspace)]))


def resume(
    rows: Rows, operators: tuple[Operator, ...], workspace: Workspace, chunks: Any
) -> tuple[State, ...]:
    """This work-item's share of what the groups found in the first `chunks` chunks, in the order of `_walk`."""
    tile = rows.tile
    states = tuple(operator.identity() for operator in operators * tile.height)
    for start in range(0, chunks, tile.step):
        for chunk, inside in rows.columns(start, chunks):
            present = inside & rows.has_row()
            index = chunk, rows.row() * tile.height
            runs = tuple(
                tuple(load_run(array, index, tile.height, False, present) for array in arrays)
                for arrays in workspace
            )
            found = (tuple(run[row] for run in parts) for row in range(tile.height) for parts in runs)
            states = tuple(
                operator.combine(state, choose(present, other, operator.identity()))
                for operator, state, other in zip(operators * tile.height, states, found, strict=True)
            )
    return states


def plan_folds(
    problem: Problem, row_rank: int, allocate: Allocator, target: Target, multiprocessors: int
) -> tuple[Launch, ...]:
    """The first `row_rank` axes of the problem's arrays number the rows."""
    arrangement = arrange(problem, row_rank, target, multiprocessors)
    launches, finished = plan_shared_passes(arrangement, allocate, target)
    if finished and problem.walks == len(problem.passes):
        arrangement = for_combining(arrangement, target)
    problem, rows, blocks, splits = arrangement
    geometry = {"groups": (splits, blocks), "group": (1, rows.tile.size)}
    last = prepare_call(reduce_rows, problem, rows, finished, None, target=target, **geometry)
    return (*launches, *last.launches)


def plan_shared_passes(
    arrangement: Arrangement, allocate: Allocator, target: Target
) -> tuple[tuple[Launch, ...], tuple[Workspace, ...]]:
    """A launch and a workspace for each pass, or none if no row is shared."""
    problem, rows, blocks, splits = arrangement
    launches: tuple[Launch, ...] = ()
    finished: tuple[Workspace, ...] = ()
    shape = splits, rows.count * rows.tile.height
    geometry = {"groups": (splits, blocks), "group": (1, rows.tile.size)}
    for current in problem.passes if splits > 1 else ():
        workspace = tuple(tuple(allocate(shape, part) for part in each.parts) for each in current.operators)
        launches += prepare_call(
            reduce_rows, problem, rows, finished, workspace, target=target, **geometry
        ).launches
        finished += (workspace,)
    return launches, finished
