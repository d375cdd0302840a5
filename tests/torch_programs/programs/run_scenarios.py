"""Runs scenarios in turn and appends a line of JSON for each to REPORT.

    elbowroom run --budget 64MiB run_scenarios.py REPORT program.function[:argument]...

With SCENARIO_ON_STOCK=1 it runs under plain Python, without elbowroom.
"""

import ctypes
import faulthandler
import gc
import importlib
import json
import sys
import traceback
from pathlib import Path

import support
import torch

HANG_S = 300


def find(name):
    path, *arguments = name.split(":")
    program, function = path.split(".")
    scenario = getattr(importlib.import_module(program), function)
    return lambda: scenario(*arguments)


def reset_peak():
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True


def measure(scenario):
    # What earlier scenarios left cached, in either allocator, would hide this one's growth.
    gc.collect()
    support.trim()
    ctypes.CDLL(None).malloc_trim(0)
    support.facts.clear()
    torch.manual_seed(0)
    peak_is_reset = reset_peak()
    idle, before = support.status_bytes("VmRSS"), support.stats()

    result = scenario()

    growth = support.status_bytes("VmHWM") - idle if peak_is_reset else None
    after = support.stats()
    counts = [key for key, value in after.items() if isinstance(value, int)]
    return {
        "digest": support.digest(result),
        "facts": support.facts,
        "during": {key: after[key] - (before.get(key) or 0) for key in counts},
        "stats": support.stats(),
        "growth_bytes": growth,
    }


def main(report, *names):
    scenarios = {name: find(name) for name in names}
    # Otherwise every collection walks PyTorch's modules, at 0.2 s a time.
    gc.collect()
    gc.freeze()
    for name, scenario in scenarios.items():
        print(f"running {name}", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(HANG_S, exit=True)
        try:
            record = measure(scenario)
        except Exception:
            record = {"error": traceback.format_exc()}
        faulthandler.cancel_dump_traceback_later()
        with Path(report).open("a") as lines:
            print(json.dumps({"name": name, **record}), file=lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
