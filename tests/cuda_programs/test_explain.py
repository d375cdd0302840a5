"""`explain` on the trace of a run on the simulated GPU."""

import json
import sys

import pytest
from torch_programs.harness import MIB, elbowroom_run

from .harness import PROGRAMS, run

PROGRAM = PROGRAMS / "leaky_training.py"


def line_marked(mark):
    lines = PROGRAM.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


def train(*flags):
    return run(*elbowroom_run(*flags, PROGRAM), values=False)


@pytest.fixture(scope="module")
def explanation(tmp_path_factory):
    trace = tmp_path_factory.mktemp("explain") / "run.trace"
    result = train("--budget", "64MiB", "--trace", trace, "--report", trace.with_suffix(".html"))
    assert result.returncode == 0, result.stderr
    assert "cuda:0" in trace.with_suffix(".html").read_text()
    return json.loads(run(sys.executable, "-m", "elbowroom", "explain", trace, "--json").stdout)


def test_the_leak_is_the_only_finding(explanation):
    (finding,) = explanation["findings"]
    assert (finding["kind"], finding["line"]) == ("growth", line_marked("forward"))
    assert "outputs" in finding["message"]


def test_the_peak_is_the_gpus(explanation):
    host, gpu = explanation["devices"]
    assert (host["name"], host["budget_bytes"]) == ("cpu", None)
    assert (gpu["name"], gpu["budget_bytes"]) == ("cuda:0", 64 * MIB)
    assert gpu["peak_live_bytes"] > 2 * gpu["peak_reserved_bytes"] == 128 * MIB
    roles = {share["role"]: share["bytes"] for share in gpu["roles"]}
    assert roles["parameters"] == 12 * 257 * 256 * 4
    assert roles["activations"] >= 24 * 4 * MIB


def test_backward_is_put_down_to_the_line_that_started_it(explanation):
    lines = {share["line"] for share in explanation["devices"][1]["lines"]}
    assert line_marked("backward") in lines
    assert 0 not in lines


def test_the_budgets_that_it_names_work(explanation):
    gpu = explanation["devices"][1]
    smallest = gpu["smallest_budget"]
    assert gpu["estimates"] == []
    assert smallest["bytes"] < 64 * MIB
    assert train("--budget", smallest["bytes"]).returncode == 0
    assert train("--budget", smallest["without_spilling_bytes"], "--no-spill").returncode == 0
