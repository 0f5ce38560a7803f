"""What the kernels for a few tokens share: their arguments, and the sums that a team of lanes keeps."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.epilogue import TileEpilogue
from crosswave.kernels.quantised.blocks import RUN, Codes
from crosswave.kernels.quantised.lanes import team_sums
from crosswave.kernels.quantised.results import finish
from crosswave.kernels.quantised.weights import Weights, load_floats

LONGEST_ROW = 2**28
"""Knowing this, the compiler sees that no offset within a row overflows."""


@dataclass(frozen=True)
class Activations:
    values: Annotated[Any, cw.readonly]
    """Its axes are the tokens, the batch and the depth."""
    alignment: Annotated[int, cw.constexpr]
    is_ragged: Annotated[bool, cw.constexpr]

    def load(self, token: Any, batch: Any, position: Any, width: int) -> Any:
        row = self.values[max(min(token, len(self.values) - 1), 0), batch]
        return load_floats(row, position, width, self.alignment, self.is_ragged).astype(np.float32)


@dataclass(frozen=True)
class Selection:
    """For each token and member of the batch, which matrix. A number that the weights lack gives zeros."""

    numbers: Annotated[Any, cw.readonly]
    first: Any


@dataclass(frozen=True)
class Ranking:
    """In place of its sums, a team gives the key of the best."""

    bias: Annotated[Any, cw.readonly]
    offset: Any

    def key(self, total: Any, token: Any, batch: Any, row: Any) -> Any:
        """Keys order as their scores do, with NaN the greatest, and then as their indices do in reverse."""
        if self.bias is not None:
            total += np.float32(self.bias[token, batch, row])
        bits = np.uint32(0) if total == 0 else cw.bitcast(total, np.uint32)
        ordered = np.uint32(0xFFFFFFFF) if math.isnan(total) else (~bits if total < 0 else bits | 1 << 31)
        return np.uint64(ordered) << 32 | np.uint64(~np.uint32(row + self.offset))


@dataclass(frozen=True)
class Problem:
    x: Activations
    weights: Weights
    selection: Selection | None
    ranking: Ranking | None
    epilogue: TileEpilogue

    @property
    def rows(self) -> Any:
        return self.weights.blocks.shape[1]

    @property
    def runs(self) -> Any:
        return (min(self.x.values.shape[2], LONGEST_ROW) + RUN - 1) // RUN

    def matrix(self, token: Any, batch: Any) -> tuple[Any, Any]:
        """Its number, and how many runs of each row to take: none, if the selected one is absent."""
        if self.selection is None:
            return batch, self.runs
        matrices = len(self.weights.blocks)
        chosen = int(self.selection.numbers[token, batch]) - int(self.selection.first)
        return max(min(chosen, matrices - 1), 0), self.runs if 0 <= chosen < matrices else 0

    def finish_best(self, key: Any, token: Any, batch: Any, team: Any) -> None:
        """For a team that is a whole wave."""
        best = cw.wave_max(key)
        if cw.lane_id() == 0:
            finish(self.epilogue, cw.vector(best), token, batch, team)

    def lines(self, matrix: Any, first_row: Any, count: int) -> tuple[Any, ...]:
        """The blocks of some rows. Past the end, the last is repeated."""
        rows = (max(min(first_row + each, self.rows - 1), 0) for each in range(count))
        return tuple(self.weights.blocks[matrix, row] for row in rows)


@dataclass(frozen=True)
class Sums:
    """One lane's part of the products of a few rows and a few tokens. A team has a lane for each, at least."""

    problem: Problem
    first_token: Any
    batch: Any
    team: int
    totals: Any
    best: Any

    @classmethod
    def of(cls, problem: Problem, first_token: Any, batch: Any, team: int, shape: tuple[int, int]) -> "Sums":
        totals, best = cw.private(shape, np.float32), cw.private(1, np.uint64)
        totals.fill(0)
        best.fill(0)
        return cls(problem, first_token, batch, team, totals, best)

    def add(self, place: int, runs: Iterable[Any], x: tuple[Any, ...], x_sums: tuple[Any, ...]) -> None:
        """Runs of one row that share a scale. Each token has their activations, and the sum of those."""
        values = functools.reduce(Codes.joined, runs)
        for token, (elements, x_sum) in enumerate(zip(x, x_sums, strict=True)):
            self.totals[place, token] = values.add_dot(self.totals[place, token], elements, x_sum)

    def finish_rows(self, first_row: Any) -> None:
        """The team's sums meet, go to the epilogue or the ranking, and start again from zero."""
        problem, (rows, tokens) = self.problem, self.totals.shape
        total = team_sums(tuple(self.totals[i, j] for i in range(rows) for j in range(tokens)), self.team)
        self.totals.fill(0)
        place, token = divmod(cw.lane_id() % self.team, tokens)
        row, token = first_row + place, self.first_token + token
        if place < rows and row < problem.rows and token < len(problem.x.values):
            if problem.ranking is None:
                finish(problem.epilogue, cw.vector(total), token, self.batch, row)
            else:
                self.best[0] = max(self.best[0], problem.ranking.key(total, token, self.batch, row))

    def finish_ranking(self, team_number: Any) -> None:
        if self.problem.ranking is None:
            return
        best, (rows, tokens), member = self.best[0], self.totals.shape, cw.lane_id() % self.team
        for level in cw.unroll(range(rows.bit_length() - 1)):
            best = max(best, cw.shuffle(best, cw.lane_id() ^ tokens << level))
        if member < tokens:
            finish(self.problem.epilogue, cw.vector(best), self.first_token + member, self.batch, team_number)
