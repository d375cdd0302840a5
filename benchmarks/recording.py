"""Measures what recording costs for each event, and what explaining a long trace costs.

.venv/bin/python benchmarks/recording.py
.venv/bin/python benchmarks/recording.py --events 10000000
.venv/bin/python benchmarks/recording.py --workload benchmarks/workloads/gpt.py
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ELBOWROOM = [sys.executable, "-m", "elbowroom"]
STEPS = 300
BATCHES = 20
ROUNDS = 6


def make_step(name: str) -> Callable[[], object]:
    """Tiny tensors, so that nearly all of the time is overhead."""
    import torch

    torch.set_num_threads(1)
    x = torch.ones(4, 16)
    if name == "arithmetic":
        return lambda: [(x + x).t().mul_(x[0, 0]) for _ in range(10)]
    model = torch.nn.TransformerEncoderLayer(16, 2, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

    def train() -> None:
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return train


def work(name: str, batches: int) -> None:
    """Prints the seconds that the fastest batch took."""
    step, times = make_step(name), []
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(STEPS):
            step()
        times.append(time.perf_counter() - start)
    print(min(times))


def run(name: str, batches: int, *flags: str) -> float:
    command = [*ELBOWROOM, "run", *flags, __file__, "--work", name, str(batches)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def count_events(trace: Path) -> int:
    command = [*ELBOWROOM, "explain", str(trace), "--json"]
    origin = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["origin"]
    return int(origin["events"])


def measure_recording(trace: Path) -> None:
    for name in ("arithmetic", "training"):
        rounds = [
            (run(name, BATCHES), run(name, BATCHES, "--trace", str(trace))) for _ in range(ROUNDS)
        ]
        plain, recorded = map(min, zip(*rounds, strict=True))
        events = count_events(trace)
        print(
            f"{name}: {(recorded - plain) * BATCHES / events * 1e6:.2f} µs and "
            f"{trace.stat().st_size / events:.1f} bytes an event; {recorded / plain:.2f}x the time"
        )


def measure_workload(trace: Path, workload: str) -> None:
    """The two take turns to go first."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for is_recorded in [False, True, True, False] * 2:
        command = [*ELBOWROOM, "run", *(["--trace", str(trace)] if is_recorded else []), workload]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
        seconds[is_recorded].append(json.loads(printed.splitlines()[-1])["total_s"])
    ratio = statistics.median(seconds[True]) / statistics.median(seconds[False])
    events = count_events(trace)
    print(
        f"{ratio:.3f}x the time, of {seconds[True]} against {seconds[False]}; "
        f"{events:,} events of {trace.stat().st_size / events:.1f} bytes"
    )


def measure_explaining(trace: Path, events: int) -> None:
    run("training", 1, "--trace", str(trace))
    run("training", events // count_events(trace) * 102 // 100 + 1, "--trace", str(trace))
    report = trace.with_suffix(".html")
    start = time.perf_counter()
    command = [*ELBOWROOM, "explain", str(trace), "--html", str(report)]
    usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)[2]
    seconds = time.perf_counter() - start
    print(
        f"{count_events(trace):,} events: explained in {seconds:.1f} s and "
        f"{usage.ru_maxrss >> 10} MiB; the report has {report.stat().st_size / 1e6:.1f} MB, "
        f"and opens in {time_to_open(report):.2f} s"
    )


def time_to_open(report: Path) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("[data-charts=drawn]")
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--events", type=int, help="explain a trace of this many events")
    parser.add_argument("--workload", help="time this program, recorded and not")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work[0], int(options.work[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "run.trace")
        if options.events:
            measure_explaining(trace, options.events)
        elif options.workload:
            measure_workload(trace, options.workload)
        else:
            measure_recording(trace)


if __name__ == "__main__":
    main()
