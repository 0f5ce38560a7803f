"""Draws a token from logits."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from crosswave.errors import ArgumentError


@dataclass(frozen=True)
class Sampling:
    """A setting that is None was not asked for."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        _check(self.temperature, "temperature", Real, lambda value: 0 <= value < math.inf, "0 or more")
        _check(self.top_k, "top_k", Integral, lambda value: value >= 0, "a count, or 0 for no limit")
        _check(self.top_p, "top_p", Real, lambda value: 0 < value <= 1, "above 0 and at most 1")
        _check(self.seed, "seed", Integral, lambda value: value >= 0, "a whole number, 0 or more")

    @property
    def is_greedy(self) -> bool:
        return self.temperature == 0 or (self.temperature, self.top_k, self.top_p) == (None, None, None)

    def draw(self, logits: np.ndarray, random: np.random.Generator) -> int:
        """Temperature applies first, then `top_k`, then `top_p`."""
        if not np.isfinite(logits.max()):
            raise _not_finite()
        tokens = np.arange(len(logits))
        if self.top_k and self.top_k < len(logits):
            tokens = np.argpartition(-logits, self.top_k - 1)[: self.top_k]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - logits.max()) / (self.temperature or 1))
        if self.top_p is not None:
            order = np.argsort(-logits[tokens])
            kept = order[: np.searchsorted(np.cumsum(weights[order]), self.top_p * weights.sum()) + 1]
            tokens, weights = tokens[kept], weights[kept]
        return int(random.choice(tokens, p=weights / weights.sum()))


def greedy_token(picked: np.ndarray) -> int:
    """The device has picked it, or has given a negative number if the greatest logit is not finite."""
    if picked < 0:
        raise _not_finite()
    return int(picked)


def _not_finite() -> ArgumentError:
    return ArgumentError("the model's logits are not finite, so its weights are damaged; download it again")


def _check(value: Any, name: str, kind: type, is_allowed: Any, wanted: str) -> None:
    if value is not None and not (isinstance(value, kind) and is_allowed(value)):
        raise ArgumentError(f"{name} is {value!r}, but must be {wanted}")
