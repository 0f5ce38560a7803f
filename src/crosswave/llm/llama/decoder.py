"""Runs one sequence through the network: its prompt in chunks, and then a token at a time from a graph."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from crosswave.kernels.quantised.products import MOST_FEW_TOKENS
from crosswave.llm.llama import network
from crosswave.llm.llama.loading import require_memory
from crosswave.llm.llama.network import Constants, Weights
from crosswave.llm.llama.teams import Team
from crosswave.runtime import Device
from crosswave.tensor.arrays import Array
from crosswave.tensor.copying import copyto
from crosswave.tensor.creation import array, empty

# It bounds a long prompt's temporaries, and is enough rows to keep matrix cores busy.
_CHUNK = 256
# On the CPU, the kernel for a few rows reads such a prompt in less time and memory than preparing the tiled one takes.
_SHORT_PROMPT = 128
# A cache's shape is part of a trace, so capacities are few.
_CAPACITY_STEP = 256

_Pass = Generator[Array, None, Array]
"""Queues work and returns its result. It yields each array that must be summed over the ranks before it goes on."""


@dataclass(frozen=True)
class Placement:
    """A rank's share of a model, on its device."""

    device: Device
    team: Team
    weights: Weights
    constants: Constants


class Reader:
    """Keeps the keys and values of a sequence of up to `length` tokens."""

    def __init__(self, placement: Placement, length: int) -> None:
        self._device, self._team = placement.device, placement.team
        self._weights, self._constants = placement.weights, placement.constants
        size, layers = self._constants.head_size, self._weights.layers
        capacity = math.ceil(length / _CAPACITY_STEP) * _CAPACITY_STEP
        shape = 2, layers[0][0].key.weights.shape[0] // size, capacity, size
        subject = f"the keys and values of {length:,} tokens"
        require_memory(self._device, 4 * len(layers) * math.prod(shape), subject, "ask for fewer tokens")
        self._caches = [empty(shape, np.float32, self._device) for _ in layers]
        self._position = self._upload([0])

    def logits(self, tokens: Sequence[int]) -> Iterator[Array]:
        """After each of the tokens, a chunk at a time."""
        for x in self._read(tokens):
            yield self._run(self._score(x))

    def _upload(self, numbers: Sequence[int]) -> Array:
        return array(np.array(numbers, np.int64), device=self._device)

    def _read(self, tokens: Sequence[int]) -> Iterator[Array]:
        chunk = MOST_FEW_TOKENS if self._device == "cpu" and len(tokens) <= _SHORT_PROMPT else _CHUNK
        for start in range(0, len(tokens), chunk):
            yield self._run(self._forward(self._upload(tokens[start : start + chunk])))

    def _forward(self, tokens: Array) -> _Pass:
        constants = self._constants
        x = yield from self._summed(network.embed(tokens, self._weights.embedding, constants))
        for (attention, feed_forward), cache in zip(self._weights.layers, self._caches, strict=True):
            x = yield from self._summed(network.attend(x, attention, cache, self._position, constants))
            x = yield from self._summed(network.feed_forward(x, feed_forward, constants))
        self._position += len(tokens)
        return x

    def _score(self, x: Array) -> _Pass:
        return self._summed(network.score(x, self._weights.norm, self._weights.head, self._constants))

    def _summed(self, term: Array) -> _Pass:
        if self._team.size > 1:
            yield term
        return term

    def _run(self, work: _Pass) -> Array:
        while True:
            is_result, given = _advance(work)
            if is_result:
                return given
            self._team.sum(given)


class Decoder(Reader):
    """Gives the next token if it is greedy, and otherwise the logits.

    Making one captures the step, which compiles it, so what the device cannot do is found before any token.
    """

    def __init__(self, placement: Placement, length: int, is_greedy: bool) -> None:
        super().__init__(placement, length)
        self._is_greedy = is_greedy
        self._token = self._upload([0])
        self._calls, self._result = self._capture(self._step())

    def after_prompt(self, prompt: Sequence[int]) -> np.ndarray:
        for x in self._read(prompt):
            last = x[-1:]
        return self._run(self._conclude(last)).numpy()[0]

    def after_token(self, token: int) -> np.ndarray:
        copyto(self._token, np.array([token], np.int64))
        for call in self._calls:
            call()
        return self._result.numpy()[0]

    def _step(self) -> _Pass:
        x = yield from self._forward(self._token)
        return (yield from self._conclude(x))

    def _conclude(self, x: Array) -> _Pass:
        if self._is_greedy and self._team.size == 1:
            return network.best_token(x, self._weights.norm, self._weights.head, self._constants)
        logits = yield from self._score(x)
        return network.best_of(logits) if self._is_greedy else logits

    def _capture(self, work: _Pass) -> tuple[list[Callable[[], object]], Array]:
        """A graph cannot wait for other ranks, so each stretch between sums has one. Alone, there is just one."""
        calls: list[Callable[[], object]] = []
        while True:
            with self._device.capture() as graph:
                is_result, given = _advance(work)
            calls.append(graph.replay)
            if is_result:
                return calls, given
            calls.append(partial(self._team.sum, given))


def _advance(work: _Pass) -> tuple[bool, Array]:
    """Up to the next term of a sum, or to the result."""
    try:
        return False, next(work)
    except StopIteration as end:
        return True, end.value
