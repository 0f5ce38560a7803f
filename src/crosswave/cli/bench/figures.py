"""What was measured, and its table."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from crosswave.cli.tables import print_table
from crosswave.cli.timing import as_text


@dataclass
class Figures:
    job: str
    group: str
    correct: bool = False
    failure: str | None = None
    left_out: str | None = None
    """Why this device cannot run the job, which is no failure."""
    clock: str = ""
    error: float = 0
    seconds: float = 0
    flops: int = 0
    bytes_moved: int = 0
    peers: dict[str, float] = field(default_factory=dict)
    failed_peers: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str | float] = field(default_factory=dict)

    @property
    def speed_up(self) -> float | None:
        return min(self.peers.values()) / self.seconds if self.peers else None

    def as_json(self) -> dict[str, Any]:
        error = self.error if math.isfinite(self.error) else None  # JSON has no NaN.
        return asdict(self) | {"error": error, "speed_up": self.speed_up}

    def cells(self) -> dict[str, str]:
        """By heading. A column that does not apply is empty."""
        if self.failure or self.left_out:
            return {"job": self.job, "time": "FAILED" if self.failure else "left out"}
        peer = min(self.peers, key=self.peers.__getitem__, default="")
        return {
            "job": self.job,
            "time": as_text(self.seconds),
            "TFLOP/s": f"{self.flops / self.seconds / 1e12:.3g}" if self.flops else "",
            "GB/s": f"{self.bytes_moved / self.seconds / 1e9:.0f}" if self.bytes_moved else "",
            "best peer": peer,
            "its time": as_text(self.peers[peer]) if peer else "",
            "speed-up": f"{self.speed_up:.2f}" if peer else "",
            "error": f"{self.error:.1e}" + ("" if self.correct else " WRONG"),
            **{
                name: f"{note:.4g}" if isinstance(note, float) else str(note)
                for name, note in self.notes.items()
            },
        }

    def summary(self) -> str:
        _, *cells = self.cells().items()
        return f"{self.job}: " + ", ".join(f"{heading} {text}" for heading, text in cells if text)


def geometric_means(figures: Sequence[Figures]) -> dict[str, float]:
    """Of the speed-ups of the right results, by group."""
    groups: dict[str, list[float]] = {}
    for each in figures:
        if each.correct and each.speed_up is not None:
            groups.setdefault(each.group or "all", []).append(each.speed_up)
    return {name: statistics.geometric_mean(speed_ups) for name, speed_ups in groups.items()}


def print_suite(name: str, figures: Sequence[Figures]) -> None:
    rows = [each.cells() for each in figures]
    possible = dict.fromkeys(heading for row in sorted(rows, key=len, reverse=True) for heading in row)
    headings = [heading for heading in possible if any(row.get(heading) for row in rows)]
    print(f"\n{name}\n", flush=True)
    print_table(headings, ([row.get(heading) or "-" for heading in headings] for row in rows))
    print()
    for group, mean in geometric_means(figures).items():
        print(f"Geometric mean of the speed-ups, {group}: {mean:.2f}")
    for each in figures:
        if each.failure:
            print(f"FAILED: {each.job}: {each.failure}")
        if each.left_out:
            print(f"Left out: {each.job}: {each.left_out}")
        for peer, failure in each.failed_peers.items():
            print(f"Left out of {each.job}: {peer}, which raised {failure[:200]}")
