"""Runs the scenarios in `programs/` under elbowroom, on the simulated GPU.

Those of `card_training` and `card_allocator` ask nothing of the simulator, so `make gpu-check` runs
them on a real GPU too. The simulator ends the process at the first of the driver's rules that is
broken, which fails the scenario.
"""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from simulator import gpu
from torch_programs import harness
from torch_programs.harness import MIB, SharedRun

PROGRAMS = Path(__file__).parent / "programs"

# The programs size their tensors for this budget unless they say otherwise.
BUDGET = 64 * MIB


def scenarios_of(program: str) -> list[str]:
    return harness.scenarios_of(program, PROGRAMS)


def environment(settings: str = "", **switches: bool) -> dict[str, str]:
    variables = gpu.environment(settings, **switches)
    return variables | {
        "PYTHONPATH": os.pathsep.join(
            [variables["PYTHONPATH"], str(PROGRAMS), str(harness.PROGRAMS)]
        ),
        # PyTorch's test helpers ask Numba for a GPU, and it needs calls that the simulator lacks.
        "NUMBA_DISABLE_CUDA": "1",
        # Naming a folder would let spilled pages be left unmapped.
        "ELBOWROOM_SPILL_DIR": "",
    }


def run(
    *command: object, settings: str = "", variables: Mapping[str, str] = {}, **switches: bool
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | environment(settings, **switches) | dict(variables),
        capture_output=True,
        text=True,
        timeout=harness.PROCESS_TIMEOUT_S,
        check=False,
    )


@dataclass
class GpuBatch:
    """Scenarios that share a process and its settings. Nothing runs until a test asks."""

    names: Sequence[str]
    flags: Sequence[str] | None = ("--budget", str(BUDGET))
    settings: str = ""
    switches: Mapping[str, bool] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def ours(self) -> SharedRun:
        variables = environment(self.settings, **self.switches) | dict(self.variables)
        return harness.shared_run(self.names, self.flags, variables)

    def said(self, words: str) -> bool:
        lines = self.ours.stderr.splitlines()
        return any(line.startswith("elbowroom: ") and words in line for line in lines)
