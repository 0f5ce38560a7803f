"""Which elements each work-item of a group takes, and how the work-items that share a row combine their states."""

from dataclasses import dataclass
from typing import Any

import crosswave.lang as cw
from crosswave.kernels.reductions.operators import Operator, State, choose


@dataclass(frozen=True)
class Tile:
    """What a group takes in one step. Neighbouring work-items go the way that memory does.

    Along a row, each wave has a stretch of its own, as a scan needs, unless the tile is snug.
    """

    rows: int
    lanes: int
    """The work-items that share a row."""
    depth: int
    """The vectors that each of them loads in a step."""
    width: int
    """The elements in a vector."""
    across: bool
    """Memory runs from row to row, so a vector holds one element from each of `width` rows."""
    whole: bool
    """A group takes only one step, so what it loads can stay in registers."""
    snug: bool = False
    """That step is so little longer than a row that only a work-item's last vector needs a mask."""

    @property
    def size(self) -> int:
        return self.rows * self.lanes

    @property
    def step(self) -> int:
        return self.lanes * self.depth

    @property
    def height(self) -> int:
        """The rows that one work-item has."""
        return self.width if self.across else 1

    @property
    def breadth(self) -> int:
        """The elements of one row in a vector."""
        return 1 if self.across else self.width

    @property
    def spacing(self) -> int:
        """How far apart the work-items that share a row are numbered."""
        return self.rows if self.across else 1

    @property
    def lanes_in_wave(self) -> int:
        return min(self.lanes, max(cw.wave_size() // self.spacing, 1))

    @property
    def waves(self) -> int:
        """The waves that share a row."""
        return self.lanes // self.lanes_in_wave

    def row(self) -> Any:
        return cw.local_linear_id() // (1 if self.across else self.lanes) % self.rows if self.rows > 1 else 0

    def lane(self) -> Any:
        return cw.local_linear_id() // self.spacing % self.lanes if self.lanes > 1 else 0

    def offsets(self) -> tuple[Any, ...]:
        """Where this work-item's vectors lie in a step."""
        if self.snug:
            return tuple(number * self.lanes + self.lane() for number in range(self.depth))
        wave, lane = divmod(self.lane(), self.lanes_in_wave) if self.waves > 1 else (0, self.lane())
        return tuple((wave * self.depth + number) * self.lanes_in_wave + lane for number in range(self.depth))

    def fold(self, operators: tuple[Operator, ...], states: tuple[State, ...]) -> tuple[State, ...]:
        """Each state combined over the work-items that share its row. All of them get the results."""
        for distance in self._distances():
            partner = cw.lane_id() ^ distance * self.spacing
            states = tuple(
                operator.combine(state, _shuffled(state, partner))
                for operator, state in zip(operators, states, strict=True)
            )
        found = self._from_each_wave(operators, states)
        return tuple(operator.combine_all(each) for operator, each in zip(operators, found, strict=True))

    def scan(
        self, operator: Operator, states: tuple[tuple[State, ...], ...]
    ) -> tuple[Any, tuple[State, ...]]:
        """`states` has, for each of this work-item's rows, a total for each of its vectors.

        Gives what precedes each of those vectors in the step, and for each row the total of the step.
        """
        in_waves = tuple(self._scan_wave(operator, each) for each in states)
        found = self._from_each_wave((operator,) * self.height, tuple(total for _, total in in_waves))
        if self.waves > 1 and not self.whole:
            cw.barrier(shared_only=True)  # The next step writes to the same shared memory.
        mine = self.lane() // self.lanes_in_wave
        preceding: tuple[Any, ...] = ()
        for (befores, _), totals in zip(in_waves, found, strict=True):
            kept = tuple(choose(wave < mine, total, operator.identity()) for wave, total in enumerate(totals))
            preceding += (tuple(operator.combine(operator.combine_all(kept), each) for each in befores),)
        return preceding, tuple(operator.combine_all(totals) for totals in found)

    def _scan_wave(self, operator: Operator, states: tuple[State, ...]) -> tuple[tuple[State, ...], State]:
        within = self.lane() % self.lanes_in_wave
        last = cw.lane_id() + (self.lanes_in_wave - 1 - within) * self.spacing
        befores: tuple[State, ...] = ()
        total = operator.identity()
        for state in states:
            if self.lanes_in_wave == 1:
                befores, total = (*befores, total), operator.combine(total, state)
                continue
            for distance in self._distances():
                earlier = _shuffled(state, cw.lane_id() - distance * self.spacing)
                state = choose(within >= distance, operator.combine(earlier, state), state)
            earlier = _shuffled(state, cw.lane_id() - self.spacing)
            befores += (choose(within > 0, operator.combine(total, earlier), total),)
            total = operator.combine(total, _shuffled(state, last))
        return befores, total

    def _distances(self) -> tuple[int, ...]:
        return tuple(1 << level for level in range((self.lanes_in_wave - 1).bit_length()))

    def _from_each_wave(
        self, operators: tuple[Operator, ...], states: tuple[State, ...]
    ) -> tuple[tuple[State, ...], ...]:
        """For each state, on which a wave agrees, what every wave that shares the row has."""
        if self.waves == 1:
            return tuple((state,) for state in states)
        shape = self.waves, self.rows
        boards = tuple(tuple(cw.shared(shape, part) for part in operator.parts) for operator in operators)
        if self.lane() % self.lanes_in_wave == 0:
            for parts, state in zip(boards, states, strict=True):
                for board, value in zip(parts, state, strict=True):
                    board[self.lane() // self.lanes_in_wave, self.row()] = value
        cw.barrier(shared_only=True)
        return tuple(
            tuple(tuple(board[wave, self.row()] for board in parts) for wave in range(self.waves))
            for parts in boards
        )


def _shuffled(state: State, lane: Any) -> State:
    return tuple(cw.shuffle(part, lane) for part in state)
