"""Each fault is found at its line, with its holder, and its look-alikes are left alone."""

import pytest
from cli.shell import MIB

from .support import LEAKS, PROGRAMS, line_marked, marks, record, scenarios

FAULTS = scenarios("faults.py")
HEALTHY = scenarios("healthy.py")
KINDS = LEAKS | {"hidden_temporary"}


@pytest.fixture(scope="module", params=[[], ["--budget", "160MiB"]], ids=["free", "spilling"])
def faults(shell, request):
    return record(shell, "faults.py", *FAULTS, flags=request.param)["findings"]


@pytest.fixture(scope="module")
def healthy(shell):
    return record(shell, "healthy.py", *HEALTHY)["findings"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_at_its_line_and_nowhere_else(faults, name):
    marked = {line: mark.split(": ") for line, mark in marks("faults.py").items()}
    expected = {line: mark for line, mark in marked.items() if line in FAULTS[name]}
    expected = {line: mark for line, mark in expected.items() if mark[0] in KINDS}
    found = {each["line"]: each for each in faults if each["line"] in FAULTS[name]}
    assert expected
    assert {line: each["kind"] for line, each in found.items()} == {
        line: kind for line, (kind, *_) in expected.items()
    }
    for line, (_, *holders) in expected.items():
        finding = found[line]
        assert finding["file"] == str(PROGRAMS / "faults.py")
        assert 16 * MIB <= finding["bytes"] <= 200 * MIB
        assert all(holder in finding["message"] for holder in holders), finding["message"]
        assert finding["evidence"]
        assert "\n    " in finding["fix"]


def test_healthy_programs_have_no_finding(healthy):
    assert [(each["kind"], each["line"]) for each in healthy] == []


@pytest.fixture(scope="module")
def wasteful(shell):
    return record(shell, "wasteful.py")


@pytest.mark.parametrize(
    ("section", "kind", "mib", "named"),
    [
        ("advice", "idle", range(40, 41), "checkpoint"),
        ("advice", "graph_unused", range(32, 49), "backward"),
        ("advice", "workers", range(300, 500), "2 child processes"),
        ("findings", "outside_growth", range(60, 100), "outside the arena"),
    ],
)
def test_waste_is_named(wasteful, section, kind, mib, named):
    (found,) = (each for each in wasteful[section] if each["kind"] == kind)
    assert found["line"] == line_marked("wasteful.py", kind)
    assert found["bytes"] // MIB in mib
    assert named in found["message"]


def test_nothing_else_is_called_waste(wasteful):
    assert len(wasteful["findings"] + wasteful["advice"]) == 4
