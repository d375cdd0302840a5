"""What kernels use beyond an operator's arguments, or with no operator at all."""

import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from torch_programs.harness import elbowroom_run

from .harness import BUDGET, PROGRAMS, GpuBatch, run, scenarios_of

BATCH = GpuBatch(
    scenarios_of("card_hidden_uses"),
    settings="host_pages=0",
    variables={"ELBOWROOM_EVICT_ALWAYS": "1"},
)


@pytest.mark.parametrize("name", BATCH.names)
def test_hidden_use(name):
    assert BATCH.ours[name].during["restored_bytes"] > 0


def cause_of_waiting(*arguments):
    result = run(*elbowroom_run("--budget", BUDGET, PROGRAMS / "card_untracked.py", *arguments))
    assert result.returncode == 0, result.stderr
    return result.stderr.partition("the GPU waits for each spill, since ")[2].partition("\n")[0]


@pytest.mark.parametrize(
    ("sign", "cause"), [("exchange_table", "DLPack's C interface"), ("jiterator", "jiterator")]
)
def test_sign_of_an_untracked_kernel(sign, cause):
    assert cause in cause_of_waiting(sign)


def test_a_library_that_is_loaded_without_an_import(tmp_path):
    library = tmp_path / "model.so"
    source = 'extern "C" int cuLaunchKernel(); int run() { return cuLaunchKernel(); }'
    needed = ["-Wl,--no-as-needed", f"-L{Path(find_spec('torch').origin).parent / 'lib'}", "-lc10"]
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", library, *needed]
    subprocess.run(command, input=source, text=True, check=True)
    assert cause_of_waiting("library", library).startswith("model.so may launch")
