"""`crosswave bench` on a simulated card that the runtime takes for a real one. Its times mean nothing."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import mock_gpus
from typer.testing import CliRunner

import crosswave as cw
from crosswave import cli
from crosswave.cli.bench import jobs, suites
from crosswave.cli.bench.jobs import Bench, Contest, Job
from crosswave.cli.bench.suites import products


@pytest.fixture
def gpu(monkeypatch):
    mock_gpus.install(monkeypatch)
    monkeypatch.setattr(Bench, "torch", None)
    monkeypatch.setattr(cw.device("rocm"), "simulated", False)
    return cw.device("rocm")


@pytest.fixture
def run(gpu, tmp_path, monkeypatch):
    def run(jobs):
        monkeypatch.setattr(products, "jobs", jobs)
        output = tmp_path / "figures.json"
        arguments = ["bench", "--quick", "--device=rocm", "--suite=products", f"--output={output}"]
        result = CliRunner().invoke(cli._app, arguments, catch_exceptions=False)
        return result, json.loads(output.read_text())

    return run


@cw.jit
def doubled(x):
    return x * 2


def doubling(bench, peers=lambda torch: {}):
    x = bench.random([64], np.float32)
    return bench.jitted(doubled, [[x]], lambda results: abs(results[0] - 2 * x.numpy()).max(), peers)


def test_without_pytorch_graphs_leave_python_out(gpu, run):
    x, streams = cw.ones(64, np.float32, gpu), []

    def ours(number, stream):
        streams.append(stream)
        return doubled(x)

    result, report = run(lambda bench: [Job("double", lambda: Contest(ours, {}, 0, 0))])
    [figures] = report["suites"]["products"]["jobs"]
    assert result.exit_code == 0 and report["target"] == "gfx942"
    assert figures["clock"] == "device" and figures["seconds"] > 0 and figures["speed_up"] is None
    assert streams[-1] is not None, "the last calls from Python were those of the capture"


def test_a_job_too_large_for_the_card_is_left_out(run):
    def jobs(bench):
        yield Job("large", lambda: bench.random([mock_gpus.MEMORY], np.float32))
        yield Job("small", lambda: doubling(bench))

    result, report = run(jobs)
    large, small = report["suites"]["products"]["jobs"]
    assert result.exit_code == 0 and "Left out: large: it needs more memory" in result.output
    assert not large["correct"] and small["correct"]


def test_a_batch_keeps_no_more_results_than_fit(gpu, run):
    def ours(number, stream):
        return cw.empty(mock_gpus.MEMORY // 3, np.uint8, gpu)

    result, report = run(lambda bench: [Job("a", lambda: Contest(ours, {}, 0, 0, clock="host"))])
    assert report["suites"]["products"]["jobs"][0]["correct"], result.output


def test_a_peer_that_cannot_be_captured_puts_both_sides_on_the_hosts_clock(gpu, run):
    x, peers = cw.ones(64, np.float32, gpu), {"waits": lambda number, stream: gpu.synchronize()}
    result, report = run(lambda bench: [Job("a", lambda: Contest(lambda *_: doubled(x), peers, 0, 0))])
    [figures] = report["suites"]["products"]["jobs"]
    assert figures["clock"] == "host" and list(figures["peers"]) == ["waits"]
    assert "timed from" in result.output


def test_a_pytorch_that_lacks_something_costs_only_the_peer(run, monkeypatch):
    cuda = SimpleNamespace(empty_cache=lambda: None)
    monkeypatch.setattr(Bench, "torch", SimpleNamespace(__version__="0+rocm", cuda=cuda))
    result, report = run(lambda bench: [Job("a", lambda: doubling(bench))])
    [figures] = report["suites"]["products"]["jobs"]
    assert result.exit_code == 0 and "from_dlpack" in figures["failed_peers"]["PyTorch"]


def test_a_peer_that_fails_to_import_is_as_good_as_missing(tmp_path, monkeypatch, capsys):
    (tmp_path / "built_for_another_gpu.py").write_text("raise OSError('libcudart.so is missing')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert jobs.optional_module("built_for_another_gpu") is None
    assert "libcudart.so is missing" in capsys.readouterr().err


@pytest.mark.parametrize("torch", [None, SimpleNamespace()], ids=["alone", "beside PyTorch"])
def test_no_job_is_named_for_a_library_of_nvidias(gpu, monkeypatch, torch):
    monkeypatch.setattr(Bench, "torch", torch)
    for name in suites.names():
        listed = list(suites.load(name)(Bench(gpu)))
        assert len({job.name for job in listed}) == len(listed)
        assert not [job.name for job in listed if "cuDNN" in job.name + job.group or "cuBLAS" in job.group]
