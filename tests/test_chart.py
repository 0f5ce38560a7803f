"""The manual's chart shows the figures that are stored beside it."""

import json
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools/generate_chart.py"))
SVG = "{http://www.w3.org/2000/svg}"


def test_the_chart_is_up_to_date():
    reports = TOOL["stored"]()
    assert reports and TOOL["CHART"].read_text() == TOOL["draw"](reports), "run tools/generate_chart.py"


def test_right_results_are_placed_by_their_fastest_peer():
    def job(name, seconds, correct=True):
        return {
            "job": name,
            "group": "g",
            "correct": correct,
            "seconds": seconds,
            "peers": {"a": 1.0, "b": 9.0},
        }

    jobs = [
        job("win", 0.125),
        job("draw", 1.0),
        job("x < y", 2.0),
        job("near", 1.001),
        job("wrong", 1.0, False),
    ]
    report = {"device": "Card & Co", "peer": "PyTorch", "suites": {"suite": {"jobs": jobs}}}
    chart = ElementTree.fromstring(TOOL["draw"]([json.loads(TOOL["compact"](report))]))
    places = {dot.findtext(f"{SVG}title"): float(dot.get("cx")) for dot in chart.iter(f"{SVG}circle")}
    assert list(places) == ["x < y: 0.50", "near: 0.99", "draw: 1.00", "win: 8.00"]
    loss, _, draw, win = places.values()
    assert win - draw == pytest.approx(3 * (draw - loss), abs=0.5)
    assert {"Card & Co, with PyTorch", "beside a", "1.41", "2 of 4"} <= set(chart.itertext())
