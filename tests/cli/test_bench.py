"""The framework of `crosswave bench`. Times are not judged here."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.vendor_headers import run_compiler
from typer.testing import CliRunner

import crosswave as cw
from crosswave import cli
from crosswave.cli.bench import suites
from crosswave.cli.bench.jobs import Bench, Contest, Job
from crosswave.cli.bench.suites import examples, products


def invoke(*arguments):
    return CliRunner().invoke(cli._app, ["bench", "--quick", *arguments], catch_exceptions=False)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the given jobs in place of a suite's."""

    def run(jobs, *arguments):
        monkeypatch.setattr(products, "jobs", jobs)
        output = tmp_path / "figures.json"
        result = invoke("--device=cpu", "--suite=products", f"--output={output}", *arguments)
        return result, json.loads(output.read_text())["suites"]["products"]

    return run


def timed(name, ours, peers, group="", error=0.0):
    calls = {peer: lambda number, stream, seconds=seconds: 1 / seconds for peer, seconds in peers.items()}
    return Job(name, lambda: Contest(lambda number, stream: ours, calls, error, 0.5, clock="own"), group)


def test_a_jitted_job_is_checked_and_written(run):
    result, suite = run(lambda bench: [products.matmul_job(bench, (96, 40, 72), np.dtype(cw.float16))])
    [figures] = suite["jobs"]
    assert result.exit_code == 0 and figures["job"] in result.output
    assert figures["correct"] and figures["notes"] == {"launches": 1, "temporaries": 0}


def test_the_fastest_peer_counts_and_each_group_has_a_mean(run):
    jobs = [
        timed("a", 0.5, {"slow": 0.1, "fast": 1}, "pair"),
        timed("b", 0.125, {"only": 1}, "pair"),
        timed("c", 4, {"only": 1}, "single"),
    ]
    assert run(lambda bench: jobs)[1]["geometric_means"] == pytest.approx({"pair": 4, "single": 0.25})
    assert [each["job"] for each in run(lambda bench: jobs, "--only=c")[1]["jobs"]] == ["c"]


@pytest.mark.parametrize(
    ("job", "word"),
    [
        (timed("a", 1, {}, error=1), "WRONG"),
        (timed("a", 1, {}, error=np.nan), "WRONG"),
        (Job("a", lambda: 1 / 0), "FAILED"),
    ],
)
def test_a_bad_job_fails_the_run_but_does_not_stop_it(run, job, word):
    result, suite = run(lambda bench: [job, timed("b", 1, {})])
    assert result.exit_code == 1 and word in result.output
    assert [each["correct"] for each in suite["jobs"]] == [False, True]


@pytest.mark.parametrize("name", suites.names())
def test_a_suite_lists_jobs_with_distinct_names(name):
    names = [job.name for job in suites.load(name)(Bench(cw.device("cpu")))]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--suite=product"], "unknown suite 'product'; the suites are .*products"),
        (["--suite=products", "--device=sim:gfx942"], "need a real device"),
        (["--suite=products", "--device=cpu", "--only=nothing"], "no job"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(cw.Error, match=message):
        invoke(*arguments)


@pytest.mark.parametrize("name", ["stencil", "reduction", "scan"])
def test_the_examples_are_found_and_checked(name):
    contest = examples.contest(Bench(cw.device("cpu")), name, 256)
    assert contest.error <= contest.allowed_error


def test_the_examples_in_cuda_c_compile(tmp_path):
    source = Path(examples.__file__).with_suffix(".cu")
    run_compiler("nvcc", "-arch=sm_90", "-ptx", source, "-o", tmp_path / "examples.ptx")
    assert (tmp_path / "examples.ptx").read_text().count(".entry") == len(examples.CASES)
