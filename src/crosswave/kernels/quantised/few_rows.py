"""Products with a few tokens, whose time is that of reading the weights once.

A team of lanes walks along several rows of the weights together, so that each activation that it loads serves
them all. The lanes' sums meet once, at the end of the rows.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Annotated, Any

import crosswave.lang as cw
from crosswave.kernels.gemm.operands import CACHE_LINE_BYTES
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.results import Shape
from crosswave.kernels.quantised.sums import Problem, Sums
from crosswave.kernels.quantised.weights import Weights
from crosswave.launch import kernel

_NVIDIA_OCCUPANCY = 5
"""With no figure to aim at, ptxas saves registers by waiting for one row's loads before it starts the next's."""


@dataclass(frozen=True)
class RowSchedule:
    tokens: int
    rows: int
    team: int
    """How many lanes share those rows."""
    width: int
    """How many values of a run one lane decodes at once."""
    runs: int
    """How many neighbouring runs it takes in a step."""
    turns: int
    """How many times a team goes on to the next rows."""
    threads: int

    def __str__(self) -> str:
        return f"{self.tokens} by {self.rows} rows for each team of {self.team}"

    @property
    def spread(self) -> int:
        """How many lanes lie side by side in one run."""
        return min(RUN // self.width, self.team)

    @property
    def teams(self) -> int:
        return self.threads // self.team

    def groups(self, shape: Shape, multiprocessors: int) -> tuple[int, ...]:
        """How many divide a matrix's rows, and how many its tokens."""
        return covering(shape[2], self.teams * self.turns * self.rows), covering(shape[0], self.tokens)


def _add_runs(sums: Sums, lines: tuple[Any, ...], numbers: tuple[Any, ...], column: Any, width: int) -> None:
    """Some columns of runs that share a scale."""
    problem = sums.problem
    tokens = (sums.first_token + each for each in range(sums.totals.shape[1]))
    x = tuple(
        cw.vector(*(problem.x.load(token, sums.batch, each * RUN + column, width) for each in numbers))
        for token in tokens
    )
    x_sums = tuple(functools.reduce(operator.add, each) for each in x)
    for place, line in enumerate(lines):
        sums.add(place, (problem.weights.run(line, each, column, width) for each in numbers), x, x_sums)


def _prefetch(weights: Weights, matrix: Any, row: Any, step: Any, runs: int) -> None:
    """The CPU's own prefetcher loses track of rows that are read side by side, so this fetches them in order."""
    elements = weights.format.elements(runs)
    for ahead in cw.unroll(range(0, elements, CACHE_LINE_BYTES // weights.blocks.dtype.itemsize)):
        cw.prefetch(weights.blocks, (matrix, row, step * elements + ahead))


@kernel
def row_product(
    problem: Problem,
    row_groups: cw.Divisor,
    token_groups: cw.Divisor,
    schedule: Annotated[RowSchedule, cw.constexpr],
) -> None:
    """Groups that read the same rows are neighbours, so that all but one find them in the cache."""
    if cw.target().backend == "nvptx" and schedule.tokens == 1:
        cw.occupancy(_NVIDIA_OCCUPANCY)
    rest, token_group = divmod(cw.group_id(0), token_groups)
    batch, row_group = divmod(rest, row_groups)
    team = row_group * schedule.teams + cw.local_id(0) // schedule.team
    member, beside = divmod(cw.local_id(0) % schedule.team, schedule.spread)
    first_token = token_group * schedule.tokens
    matrix, runs = problem.matrix(first_token, batch)
    alike = min(problem.weights.format.runs_alike, schedule.runs)

    sums = Sums.of(problem, first_token, batch, schedule.team, (schedule.rows, schedule.tokens))
    for turn in range(schedule.turns):
        first_row = (team * schedule.turns + turn) * schedule.rows
        lines = problem.lines(matrix, first_row, schedule.rows)
        for step in range(member, runs // schedule.runs, schedule.team // schedule.spread):
            _prefetch(
                problem.weights, matrix, first_row + 2 * schedule.rows, step, schedule.rows * schedule.runs
            )
            for later in cw.unroll(range(0, schedule.runs, alike)):
                numbers = tuple(step * schedule.runs + later + each for each in range(alike))
                for part in cw.unroll(range(0, RUN // schedule.width, schedule.spread)):
                    _add_runs(sums, lines, numbers, (part + beside) * schedule.width, schedule.width)
        sums.finish_rows(first_row)
    sums.finish_ranking(team)
