"""Times each workload four ways, one process on the GPU at a time.

Importing PyTorch takes longer than a workload runs. So a wave of processes import together, and
each then waits, with no context on the GPU, until it is told to go.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from .comparison import EXPANDABLE, HALF, NO_BUDGET, STOCK, Figures, judge
from .process import Process
from .results import SKIPPED
from .run import ELBOWROOM, PROGRAMS, ROOT, OutOfTimeError, Run

FOLDER = ROOT / "benchmarks/workloads"

# Arguments for a GPU, meant to give one to three seconds of steps on an H100, then for the
# simulator.
_SIZES = {
    "resnet": ("--batch 128 --steps 16", "--batch 4 --steps 3"),
    "gpt": (
        "--layers 8 --width 768 --length 1024 --batch 8 --steps 16",
        "--layers 4 --width 128 --length 128 --batch 4 --steps 3",
    ),
    "progressive_gan": (
        "--batch 16 --phases 6 --steps-per-phase 3",
        "--batch 8 --phases 4 --steps-per-phase 1",
    ),
    "changing_matrices": (
        "--sizes" + " 4936 12000 16000 8000 19140 6000" * 4,
        "--sizes 617 1500 2000 1000",
    ),
    "changing_shapes": ("--steps 60", "--steps 4"),
    "collected_function": ("--steps 600", "--steps 3"),
    "expanded_loss": ("--rows 256 --steps 300", "--rows 8 --steps 3"),
}

_IMPORT_S = 60
_STEPS_S = 20
_AROUND_STEPS_S = 25


@dataclass(frozen=True)
class _Job:
    workload: str
    variant: str

    @property
    def name(self) -> str:
        return f"{self.workload}: {self.variant}"


def names() -> list[str]:
    return list(_SIZES)


class Timing:
    def __init__(self, run: Run, workloads: Sequence[str]) -> None:
        self._run = run
        self._workloads = workloads
        self._figures: dict[str, dict[str, Figures]] = {name: {} for name in workloads}
        self._runs_left = 4 * len(workloads)

    def run_all(self) -> None:
        """The last way needs stock's peak before it can start."""
        for variants in ((STOCK, EXPANDABLE, NO_BUDGET), (HALF,)):
            jobs = [_Job(name, variant) for name in self._workloads for variant in variants]
            size = 2 * self._run.jobs
            for first in range(0, len(jobs), size):
                self._run_wave(jobs[first : first + size])

    def _run_wave(self, jobs: Sequence[_Job]) -> None:
        waiting: dict[_Job, Process] = {}
        for job in jobs:
            self._run.attempt(job.name, partial(self._start, job, waiting))
        self._runs_left -= len(jobs) - len(waiting)
        for process in waiting.values():
            if not process.wait_for_line("ready", self._run.limit(_IMPORT_S)):
                process.kill()
        for job, process in waiting.items():
            self._run.attempt(job.name, partial(self._time, job, process))

    def _arguments(self, job: _Job) -> list[str]:
        sizes = _SIZES[job.workload][self._run.simulated]
        return ["--device", "cuda", *sizes.split()]

    def _start(self, job: _Job, waiting: dict[_Job, Process]) -> None:
        launcher: list[object] = [*ELBOWROOM, "run"]
        variables = {
            "PYTHONPATH": self._run.search_path(FOLDER),
            "CUBLAS_WORKSPACE_CONFIG": ":16:8" if self._run.simulated else ":4096:8",
        }
        if job.variant in (STOCK, EXPANDABLE):
            launcher = [sys.executable]
        if job.variant == EXPANDABLE:
            variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        if job.variant == HALF:
            if (stock := self._figures[job.workload].get(STOCK)) is None:
                self._run.results.add(job.name, SKIPPED, "stock's peak is not known")
                return
            launcher += ["--budget", f"{stock['peak_mib'] // 2}MiB"]
        program = [PROGRAMS / "timed.py", FOLDER / f"{job.workload}.py", *self._arguments(job)]
        waiting[job] = self._run.start(job.name, [*launcher, *program], **variables)

    def _time(self, job: _Job, process: Process) -> None:
        """A slow run stops at its share of the time left, with figures for the steps it made."""
        run = self._run
        share = min(run.limit(_STEPS_S), run.seconds_left() / self._runs_left)
        self._runs_left -= 1
        if not share:
            process.kill()
            raise OutOfTimeError
        ended = process.finish(run.limit(_STEPS_S + _AROUND_STEPS_S), f"{share}\n")
        figures = json.loads(ended.line_after("figures: ") or "null")
        details: Figures = {"arguments": " ".join(self._arguments(job)), "notices": ended.notices}
        if ended.fault or figures is None:
            run.results.add_process(job.name, ended.or_fault("no figures"), **details)
            return
        others = self._figures[job.workload]
        status, summary, findings = judge(job.variant, figures, others, run.simulated)
        if "out_of_memory" not in figures:
            others[job.variant] = figures
        run.results.add(job.name, status, summary, **findings, **details, **figures)
