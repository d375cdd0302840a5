#!/usr/bin/env python3
"""Measures the nanoseconds per call of tiny operators, where elbowroom's cost per call shows most.

    .venv/bin/python benchmarks/operator_overhead.py

Four set-ups take turns, each in a new process: stock PyTorch, stock with tcmalloc preloaded
(Debian's libtcmalloc-minimal4), and elbowroom without and with a budget that is never reached.
Noise only ever adds time, so a figure is the least over many short batches and several
processes. `noise` is how far the median process lay above the best, in the worst set-up: a
difference smaller than that means nothing. `empty` is an allocation and its free, with no kernel.
"""

import argparse
import ctypes.util
import json
import math
import os
import statistics
import subprocess
import sys
import timeit

OPERATORS = {
    "add": "torch.add(a, b)",
    "add_": "a.add_(zero)",
    "mul": "torch.mul(a, b)",
    "relu": "torch.relu(a)",
    "sum": "torch.sum(a)",
    "mm": "torch.mm(a, b)",
    "empty": "torch.empty(16)",
    "cat": "torch.cat(pair)",
    "logaddexp": "torch.logaddexp(a, b)",
}

# About a millisecond, so that most batches fall between two interruptions.
CALLS_PER_BATCH = 1000


def time_operators(batches: int) -> dict[str, float]:
    import torch

    torch.set_num_threads(1)
    # Only this thread is pinned: any that elbowroom has started keep the other cores.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    a, b = torch.rand(4, 4), torch.rand(4, 4)
    names = {"torch": torch, "a": a, "b": b, "zero": torch.zeros(4, 4), "pair": (a, b)}
    timers = {name: timeit.Timer(call, globals=names) for name, call in OPERATORS.items()}
    best = dict.fromkeys(timers, math.inf)
    # Operators take turns, so that a slow spell of the machine cannot cover all of one's batches.
    for _ in range(batches):
        for name, timer in timers.items():
            best[name] = min(best[name], timer.timeit(CALLS_PER_BATCH) / CALLS_PER_BATCH * 1e9)
    return best


def set_ups(budget: str) -> dict[str, tuple[list[str], dict[str, str]]]:
    """Each one's arguments to Python, and its environment."""
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if not tcmalloc:
        sys.exit("tcmalloc is missing: install libtcmalloc-minimal4")
    run = ["-m", "elbowroom", "run"]
    return {
        "stock": ([], {}),
        "tcmalloc": ([], {"LD_PRELOAD": tcmalloc}),
        "elbowroom": (run, {}),
        "with budget": ([*run, "--budget", budget], {}),
    }


def measure(launcher: list[str], environment: dict[str, str], batches: int) -> dict[str, float]:
    result = subprocess.run(
        [sys.executable, *launcher, __file__, "--here", "--batches", str(batches)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode:
        sys.exit(result.stderr or f"exit status {result.returncode}")
    return json.loads(result.stdout)


def print_table(runs: dict[str, list[dict[str, float]]]) -> None:
    print(f"{'ns (over stock)':16}", *(f"{name:>14}" for name in runs), f"{'noise':>7}")
    for operator in OPERATORS:
        times = {name: [run[operator] for run in rounds] for name, rounds in runs.items()}
        stock = min(times["stock"])
        cells = [
            f"{stock:.0f}" if name == "stock" else f"{min(each):.0f} ({min(each) - stock:+.0f})"
            for name, each in times.items()
        ]
        noise = max(statistics.median(each) - min(each) for each in times.values())
        print(f"{operator:16}", *(f"{cell:>14}" for cell in cells), f"{noise:7.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="processes per set-up")
    parser.add_argument("--batches", type=int, default=200, help="per operator and process")
    parser.add_argument("--budget", default="1GiB")
    parser.add_argument("--here", action="store_true", help="time this process only, as JSON")
    args = parser.parse_args()
    if args.here:
        print(json.dumps(time_operators(args.batches)))
        return

    launchers = set_ups(args.budget)
    runs = {name: [] for name in launchers}
    for _ in range(args.rounds):
        for name, (launcher, environment) in launchers.items():
            runs[name].append(measure(launcher, environment, args.batches))
    print_table(runs)


if __name__ == "__main__":
    main()
