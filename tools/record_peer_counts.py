"""Rewrites tests/kernels/peer_counts.json, against which the tests hold our AMD kernels' counts.

    python tools/record_peer_counts.py [CHIP ...]

It needs Triton and iree-base-compiler, and no GPU. With Triton's cache empty, a chip takes several minutes.
"""

import json
import sys
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path

import crosswave as cw
from crosswave.cli.bench.counts.cases import cases
from crosswave.cli.bench.counts.comparison import count_peers

RECORD = Path(__file__).parent.parent / "tests" / "kernels" / "peer_counts.json"
HALVES, WIDE = ("float16", "bfloat16"), ("float32", "float64")
TYPES = {"gfx90a": WIDE, "gfx942": HALVES + WIDE, "gfx950": HALVES, "gfx1100": HALVES, "gfx1201": HALVES}


def record_chip(chip: str) -> list[dict]:
    """For each configuration, the fields of its `Counts`: of the whole job, and of its loop if it has one."""
    device, entries = cw.device(f"sim:{chip}"), []
    for case in cases(device.target):
        if case.dtype.name not in TYPES[chip]:
            continue
        print(chip, case, file=sys.stderr, flush=True)
        tallies, _ = count_peers(case, device)
        for name, tally in tallies.items():
            counts = [astuple(part) for part in (tally.whole, tally.loop) if part]
            release = version("triton" if name.startswith("Triton") else "iree-base-compiler")
            entries.append(
                {"chip": chip, "job": str(case), "peer": name, "release": release, "counts": counts}
            )
    return entries


def main(chips: list[str]) -> None:
    entries = json.loads(RECORD.read_text()) if RECORD.exists() else []
    for chip in chips:
        entries = [each for each in entries if each["chip"] != chip] + record_chip(chip)
        entries.sort(key=lambda each: list(TYPES).index(each["chip"]))
        RECORD.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TYPES))
