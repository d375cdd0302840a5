"""The R package, in an R that has torch. `make test-r` installs it there and runs these."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
RSCRIPT = os.environ.get("TEST_RSCRIPT")
# One whose PyTorch is the CUDA build that R's torch loads.
CUDA_PYTHON = os.environ.get("TEST_R_CUDA_PYTHON")

pytestmark = pytest.mark.skipif(not RSCRIPT, reason="`make test-r` runs it")
on_each_device = pytest.mark.parametrize("device", ["cpu", "cuda"])


def run(*command, **variables):
    command = list(map(str, command))
    ended = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True, timeout=900
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@functools.cache
def cxx_library_of_r():
    """It may be newer than the system's, which the simulator would bring in first."""
    maps = run(RSCRIPT, "-e", 'library(torch); writeLines(readLines("/proc/self/maps"))')
    return re.search(r"/.*libstdc\+\+.*", maps)[0]


def scenario(name, device="cpu", *arguments, **variables):
    gpu = []
    if device == "cuda":
        if not CUDA_PYTHON:
            pytest.skip("it needs R_CUDA_PYTHON")
        gpu = [CUDA_PYTHON, "-m", "tests.simulator.gpu", "--"]
        variables["LD_PRELOAD"] = cxx_library_of_r()
    program = Path(__file__).parent / "programs/scenarios.R"
    output = run(*gpu, RSCRIPT, program, name, device, *arguments, **variables)
    return dict(line.split() for line in output.splitlines())


@on_each_device
@pytest.mark.parametrize(
    ("name", "budget", "counter"),
    [
        ("generator", 64, "collections"),
        ("garbage_before_backward", 64, "collections"),
        ("training", 48, "restored_bytes"),
        ("backward_inside_backward", 64, "restored_bytes"),
    ],
)
def test_it_keeps_to_the_budget_with_the_same_bits(name, budget, counter, device):
    ours = scenario(name, device)
    assert ours["digest"] == scenario(name, device, SCENARIO_ON_STOCK="1")["digest"]
    assert 0 < int(ours["peak_reserved_bytes"]) <= budget * MIB
    assert int(ours[counter]) > 0


@on_each_device
@pytest.mark.parametrize("name", ["exhaustion", "changing_the_budget"])
def test_r_lives_on(name, device):
    scenario(name, device)


@pytest.mark.parametrize("name", ["earlier_tensors_and_copies", "bad_arguments"])
def test_on_the_cpu(name):
    scenario(name)


def test_a_trace_is_explained(tmp_path):
    scenario("tracing", "cpu", tmp_path / "r.trace")
    explained = run(sys.executable, "-m", "elbowroom", "explain", tmp_path / "r.trace", "--json")
    assert json.loads(explained)["devices"][0]["peak_live_bytes"] >= 160 * MIB


def test_the_example_needs_gigabytes_less():
    def total_and_peak(budget):
        output = run(RSCRIPT, ROOT / "examples/generator.R", budget)
        return output.split()[1], int(re.search(r"(\d+) MiB", output)[1])

    (total, peak), (stock_total, stock_peak) = map(total_and_peak, ["1GiB", "none"])
    assert total == stock_total
    assert peak < stock_peak - 2048


def test_the_package_has_the_projects_version():
    import elbowroom

    version = run(RSCRIPT, "-e", 'cat(format(packageVersion("elbowroom")))')
    assert version == elbowroom.__version__
