"""elbowroom handles SIGSEGV during evictions, and must not swallow a real one."""

import signal
import subprocess

import pytest

from .harness import BUDGET, PROCESS_TIMEOUT_S, PROGRAMS, disk_folder, elbowroom_run


@pytest.mark.parametrize("flags", [[], ["--faulthandler"]], ids=["plain", "faulthandler"])
def test_real_fault_still_kills(flags, monkeypatch):
    monkeypatch.delenv("PYTHONFAULTHANDLER", raising=False)
    with disk_folder() as folder:
        program = PROGRAMS / "spill_then_crash.py"
        result = subprocess.run(
            elbowroom_run("--budget", BUDGET, "--spill-dir", folder, program, *flags),
            capture_output=True,
            text=True,
            timeout=PROCESS_TIMEOUT_S,
            check=False,
        )
    assert result.stdout == "spilled\n", result.stderr
    assert "spilling to" in result.stderr
    assert result.returncode == -signal.SIGSEGV
    assert result.stderr.count("Fatal Python error: Segmentation fault") == len(flags)
