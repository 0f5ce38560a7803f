"""Sets our counts beside the least that any of a peer's configurations has, measure by measure."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from crosswave.cli.bench.counts import peers
from crosswave.cli.bench.counts.cases import Case
from crosswave.cli.bench.counts.counting import Tally, count_ours, count_peer
from crosswave.cli.tables import print_table
from crosswave.runtime import Device

_MEASURES = {
    "other instructions": ("whole", "other_instructions"),
    "other instructions in the loop": ("loop", "other_instructions"),
    "global transactions": ("whole", "global_transactions"),
    "global transactions in the loop": ("loop", "global_transactions"),
}
_LEGEND = """\
Other instructions are all but the matrix ones, for each million FLOP that the result needs. Transactions are 128-byte
lines. The loop's share is what doubling the depth or the keys adds. In brackets is ours over the least among the
peer's configurations that neither spill nor overflow LDS, so below 1 is fewer. None of these figures is a time."""


def _measure(tally: Tally, name: str) -> int | None:
    part, count = _MEASURES[name]
    counts = getattr(tally, part)
    return None if counts is None else getattr(counts, count)


@dataclass
class Comparison:
    job: str
    flops: list[int]
    """That the result needs: of the whole job, and then of its loop's share."""
    ours: Tally
    peers: dict[str, Tally]
    left_out: dict[str, str]
    """Why each of the other configurations does not count."""

    @property
    def conflicts(self) -> int:
        """In the main loop or, if there is none, anywhere."""
        return (self.ours.loop or self.ours.whole).lds_bank_conflicts

    def least(self, measure: str) -> int | None:
        counts = (_measure(tally, measure) for tally in self.peers.values())
        return min((count for count in counts if count is not None), default=None)

    @property
    def ratios(self) -> dict[str, float]:
        pairs = {name: (_measure(self.ours, name), self.least(name)) for name in _MEASURES}
        return {name: ours / least for name, (ours, least) in pairs.items() if ours is not None and least}

    @property
    def shortfalls(self) -> list[str]:
        faults = {"spills": self.ours.spills, "bank conflicts": self.conflicts}
        more = [f"more {name}" for name, ratio in self.ratios.items() if ratio > 1]
        return [name for name, count in faults.items() if count] + more

    def cells(self) -> list[str]:
        cells = [
            self.job,
            "right" if self.ours.correct else "WRONG",
            str(self.ours.spills),
            str(self.conflicts),
        ]
        for name, (part, count) in _MEASURES.items():
            ours, ratio = _measure(self.ours, name), self.ratios.get(name)
            if ours is None:
                cells.append("-")
                continue
            flops = self.flops[part == "loop"]
            text = f"{1e6 * ours / flops:.0f}" if count == "other_instructions" else f"{ours:,}"
            cells.append(text if ratio is None else f"{text} ({ratio:.2f})")
        fewest = min(self.peers, key=lambda name: self.peers[name].whole.other_instructions, default="-")
        return [*cells, fewest]


def count_peers(case: Case, device: Device) -> tuple[dict[str, Tally], dict[str, str]]:
    """The configurations that count, and why the others do not. One's failure must not cost the rest of the run."""
    tallies, left_out = {}, {}
    for name, compile in case.peers(device.target).items():
        try:
            tally = count_peer(case, device, compile)
        except Exception as error:
            left_out[name] = str(error)
            continue
        if tally.correct:
            tallies[name] = tally
        else:
            left_out[name] = "its results are wrong"
    return tallies, left_out


def compare(case: Case, device: Device) -> Comparison:
    print(f"counting {case}", file=sys.stderr, flush=True)
    whole, *longer = map(case.flops, case.lengths)
    flops = [whole, *(each - whole for each in longer)]
    return Comparison(str(case), flops, count_ours(case, device), *count_peers(case, device))


def print_comparisons(device: Device, comparisons: Sequence[Comparison]) -> None:
    print(f"{device}: Crosswave's machine code beside its peers', in counts\n")
    measures = "other instructions", "in the loop", "transactions", "in the loop"
    headings = "job", "results", "spills", "conflicts", *measures, "peer with the fewest instructions"
    print_table(headings, (each.cells() for each in comparisons))
    print(f"\n{_LEGEND}")
    for each in comparisons:
        if each.shortfalls:
            print(f"Behind in {each.job}: {', '.join(each.shortfalls)}")
    if not peers.has_triton():
        print("For a peer in matmul and attention, `pip install triton`.")
    if not peers.find_iree():
        print("For a peer in the layer, `pip install iree-base-compiler`.")
    print(flush=True)
