"""Judges one timed run against stock's: bits, peak and time."""

import statistics
from collections.abc import Mapping
from typing import Any

from .results import CANNOT_FIT, FAILED, PASSED

Figures = dict[str, Any]
"""What `programs/timed.py` prints."""

STOCK, EXPANDABLE, NO_BUDGET, HALF = "stock", "expandable", "no budget", "half"

_TIME_TARGETS = {NO_BUDGET: 1.01, HALF: 1.15}
_WARM_UP_STEPS = 2
# The driver's own tables grow with the number of mappings.
_PEAK_SLACK_MIB = 32


def judge(
    variant: str, ours: Figures, earlier: Mapping[str, Figures], simulated: bool
) -> tuple[str, str, dict[str, object]]:
    """Returns a status, a line for the table, and findings for the file."""
    if message := ours.get("out_of_memory"):
        headline = message.partition("\n")[0].removeprefix("CUDA out of memory. ")
        is_one_operator = variant == HALF and " at once, and the budget of " in headline
        return CANNOT_FIT if is_one_operator else FAILED, headline[:160], {}

    step_ms = 1000 * statistics.fmean(_steady(ours["step_s"]))
    words = [f"peak {ours['peak_mib']:5} MiB", f"step {step_ms:7.2f} ms"]
    findings: dict[str, object] = {"mean_step_ms": round(step_ms, 3)}
    faults = _faults_of(variant, ours)
    if variant != STOCK and (stock := earlier.get(STOCK)):
        ratio = _time_ratio(ours, stock)
        findings["time_ratio"] = round(ratio, 4)
        words.append(f"{ratio:.3f}x")
        if (target := _TIME_TARGETS.get(variant)) and not simulated:
            findings |= {"time_target": target, "time_target_met": ratio <= target}
            words[-1] += "" if ratio <= target else f" MISSES {target}x"

        findings["same_bits"] = _same_bits(ours, stock)
        if findings["same_bits"]:
            words.append("same bits")
        elif doubt := _doubt_about(
            stock, ours if variant == EXPANDABLE else earlier.get(EXPANDABLE)
        ):
            findings["stock_is_not_deterministic"] = doubt
            words.append(f"other bits, but {doubt}")
        else:
            faults.append("the bits differ from stock's")

        if variant == HALF and (excess := _excess_mib(ours, stock)) > _PEAK_SLACK_MIB:
            faults.append(f"{excess} MiB over the budget")
    elif variant != STOCK:
        faults.append("there is no run on stock to compare with")
    elif doubt := _doubt_about(ours, None):
        words.append(doubt)
    return FAILED if faults else PASSED, ", ".join([*words, *faults]), findings


def _faults_of(variant: str, ours: Figures) -> list[str]:
    faults = []
    if len(ours["step_s"]) < ours["steps"]:
        faults.append(f"out of time after {len(ours['step_s'])} of {ours['steps']} steps")
    if variant in (NO_BUDGET, HALF) and not ours["stats"]:
        faults.append("elbowroom did not serve the GPU")
    if variant == EXPANDABLE and not ours["is_expandable"]:
        faults.append("its segments were not expandable")
    return faults


def _steady(seconds: list[float]) -> list[float]:
    return seconds[_WARM_UP_STEPS:] or seconds[-1:]


def _time_ratio(ours: Figures, stock: Figures) -> float:
    count = min(len(ours["step_s"]), len(stock["step_s"]))
    return sum(_steady(ours["step_s"][:count])) / sum(_steady(stock["step_s"][:count]))


def _same_bits(one: Figures, other: Figures) -> bool:
    """Of a run that was cut short, only the results of its steps can be compared."""
    if len(one["results"]) == len(other["results"]):
        return bool(one["digest"] == other["digest"])
    return all(a == b for a, b in zip(one["results"], other["results"], strict=False))


def _doubt_about(stock: Figures, expandable: Figures | None) -> str:
    if stock["not_deterministic"]:
        return f"stock has no deterministic {stock['not_deterministic']}"
    if expandable and not _same_bits(stock, expandable):
        return "stock's two allocators disagree"
    return ""


def _excess_mib(ours: Figures, stock: Figures) -> int:
    """The driver also counts kernels' code and libraries' state, which no allocator sees."""
    outside = max(stock["peak_mib"] - stock["torch_reserved_mib"], 0)
    return int(ours["peak_mib"] - outside - stock["peak_mib"] // 2)
