"""The benchmark of the simulator itself. Its times are not judged here."""

import json

import pytest

import crosswave as cw
from crosswave.cli.bench import simulator as bench_simulator
from crosswave.cli.bench.counts import peers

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


def test_counts_are_a_table_and_json_even_with_no_peer(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(peers, "has_triton", lambda: False)
    path, job = tmp_path / "counts.json", "matmul float16 NN 128x128x512"
    assert bench_simulator.run_simulator_benchmarks(cw.device("sim:gfx942"), path, only=[job])
    printed = capsys.readouterr().out
    assert job in printed and "pip install triton" in printed and "None of these figures is a time" in printed
    report = json.loads(path.read_text())
    [counts] = report["counts"]
    assert counts["ours"]["whole"]["matrix_flops"] == counts["flops"][0] == 2 * 128 * 128 * 512
    assert (counts["peers"], counts["shortfalls"], report["jobs"]) == ({}, [], [])


def test_no_job_is_an_error():
    with pytest.raises(cw.ArgumentError, match="no job of counts"):
        bench_simulator.run_simulator_benchmarks(cw.device("sim:gfx942"), None, ["counts"], ["saxpy"])
