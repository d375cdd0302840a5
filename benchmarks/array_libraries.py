"""Times scikit-learn and pandas on stock NumPy, with inputs on `np.memmap`, and under a budget.

The budget is half of what stock grows by. Needs `pip install scikit-learn pandas`.
"""

import argparse
import hashlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

Empty = Callable[[tuple[int, ...], type], Any]
Steps = dict[str, Callable[[], Any]]


def filled(array: Any, draw: Callable[[tuple[int, ...]], Any]) -> Any:
    for part in np.array_split(array, 100):
        part[...] = draw(part.shape)
    return array


def learning(empty: Empty) -> Steps:
    x = filled(empty((600_000, 100), np.float64), np.random.default_rng(0).standard_normal)
    y = x[:, :10].sum(axis=1) > 0
    return {
        "split": lambda: train_test_split(x, y, random_state=0)[0][::997],
        "scale": lambda: StandardScaler().fit_transform(x)[::997],
        "PCA": lambda: PCA(20, random_state=0).fit_transform(x)[::997],
        "logistic regression": lambda: LogisticRegression(max_iter=20).fit(x, y).coef_,
    }


def tables(empty: Empty) -> Steps:
    rows, keys, random = 8_000_000, 100_000, np.random.default_rng(0)
    columns = {name: filled(empty((rows,), np.float64), random.random) for name in "abcde"}
    columns["key"] = filled(empty((rows,), np.int64), lambda size: random.integers(0, keys, size))
    frame = pd.DataFrame(columns, copy=False)
    other = pd.DataFrame({"key": np.arange(keys), "weight": random.random(keys)})
    return {
        "groupby": lambda: frame.groupby("key").mean().to_numpy(),
        "merge": lambda: frame.merge(other, on="key").iloc[::997].to_numpy(),
        "sort": lambda: frame.sort_values("a").iloc[::997].to_numpy(),
    }


JOBS = {"learning": learning, "tables": tables}


def status_mib(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) >> 10


def on_memmap(shape: tuple[int, ...], dtype: type) -> Any:
    with tempfile.TemporaryFile(dir="/var/tmp") as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def work(job: str, is_mapped: bool) -> None:
    idle, digest, seconds = status_mib("VmRSS:"), hashlib.sha256(), {}
    for name, step in JOBS[job](on_memmap if is_mapped else np.empty).items():
        start = time.perf_counter()
        digest.update(step().tobytes())
        seconds[name] = time.perf_counter() - start
    growth = status_mib("VmHWM:") - idle
    print(json.dumps({"seconds": seconds, "growth": growth, "digest": digest.hexdigest()}))


def launch(*arguments: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, *arguments]))


def compare(job: str, rounds: int) -> None:
    program = (__file__, "--job", job)
    budget = launch(*program)["growth"] // 2
    ways = {
        "stock": program,
        "np.memmap": (*program, "--memmap"),
        f"{budget} MiB": ("-m", "elbowroom", "run", "--budget", f"{budget}MiB", *program),
    }
    runs = [{way: launch(*command) for way, command in ways.items()} for _ in range(rounds)]
    for way in ways:
        own = [each[way] for each in runs]
        times = ", ".join(
            f"{step} {statistics.median(run['seconds'][step] for run in own):.2f} s"
            for step in own[0]["seconds"]
        )
        is_same = all(run["digest"] == runs[0]["stock"]["digest"] for run in own)
        growth = max(run["growth"] for run in own)
        print(f"{way}: grows by {growth} MiB; {times}; same bits: {is_same}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", choices=JOBS, help="run this one alone, and print JSON")
    parser.add_argument("--memmap", action="store_true")
    options = parser.parse_args()
    if options.job:
        work(options.job, options.memmap)
    else:
        for each_job in JOBS:
            compare(each_job, options.rounds)
