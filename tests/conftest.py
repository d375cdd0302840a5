import tempfile
from pathlib import Path

import pytest
import sampling
from cli.shell import Shell
from torch_programs import harness


def pytest_addoption(parser):
    parser.addoption(
        "--scenarios", type=int, metavar="N", help="only the tests of N scenarios from each file"
    )


def pytest_report_header():
    return sampling.describe()


def scenario_of(test):
    name = test.callspec.params.get("name") if hasattr(test, "callspec") else None
    return name if isinstance(name, str) else None


def pytest_collection_modifyitems(config, items):
    count = config.getoption("scenarios")
    if count is None:
        return
    kept = []
    for path in dict.fromkeys(test.path for test in items):
        tests = [test for test in items if test.path == path and scenario_of(test)]
        chosen = sampling.sample(path.name, sorted(set(map(scenario_of, tests))), count)
        kept += [test for test in tests if scenario_of(test) in chosen]
    config.hook.pytest_deselected(items=[test for test in items if test not in kept])
    items[:] = kept


@pytest.fixture(scope="module", autouse=True)
def selected_scenarios(request):
    """Under xdist too, `session.items` is all that was selected, and not one worker's share."""
    tests = [test for test in request.session.items if test.path == request.path]
    harness.selected = {scenario_of(test) for test in tests}


@pytest.fixture(scope="module")
def shell():
    """One for a whole file, whose tests share runs: starting PyTorch takes seconds."""
    with tempfile.TemporaryDirectory(prefix="elbowroom-test-", dir="/var/tmp") as folder:
        yield Shell(Path(folder).resolve())
