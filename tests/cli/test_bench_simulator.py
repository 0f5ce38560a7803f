"""The benchmark of the simulator itself. Its times are not judged here."""

import json

import pytest

import crosswave as cw
from crosswave.cli.bench import simulator as bench_simulator

SAXPY = "saxpy, 2^20 elements"


def test_it_checks_its_results_and_writes_its_figures(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bench_simulator, "_JOBS", {SAXPY: bench_simulator._JOBS[SAXPY]})
    monkeypatch.setattr(bench_simulator, "_SCALE", 2)
    assert bench_simulator.run_simulator_benchmarks(
        cw.device("sim:gfx942"), tmp_path / "figures.json", ["simulator"]
    )
    assert "the simulator's own speed" in capsys.readouterr().out
    [figures] = json.loads((tmp_path / "figures.json").read_text())["jobs"]
    assert (figures["job"], figures["correct"]) == (SAXPY, True)
    assert figures["scaled_memory"] is None or 1 <= figures["scaled_memory"] < 4


@pytest.mark.parametrize("factor", [2, 3])
def test_a_wrong_result_is_noticed(factor):
    job = bench_simulator._JOBS[SAXPY]._replace(
        shapes=lambda scale: [(64,)] * 2, reference=lambda y, x: y + factor * x
    )
    assert bench_simulator._sample("sim:gfx942", job, 1).correct == (factor == 2)
