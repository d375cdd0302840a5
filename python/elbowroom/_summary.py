"""The closing summary of `elbowroom run`."""

from elbowroom._core import format_size

_SECONDS_PER_DAY = 24 * 60 * 60
_LARGEST_SIZE = 2**63 - 1


def describe(stats: dict[str, int], seconds: float) -> str:
    memory = (
        f"peak {format_size(stats['peak_reserved_bytes'])} "
        f"of a {format_size(stats['budget_bytes'])} budget, "
        f"for {format_size(stats['peak_live_bytes'])} of tensors; "
        f"{format_size(stats['peak_outside_bytes'])} outside the arena"
    )
    spilled = stats["spilled_bytes"]
    disk = f"spilled {format_size(spilled)}"
    if spilled:
        # A drive's endurance is rated in bytes written per day.
        per_day = min(round(spilled * _SECONDS_PER_DAY / seconds), _LARGEST_SIZE)
        disk += f" ({format_size(per_day)} a day at this rate)"
    stalled = f"stalled {stats['stalled_ns'] / 1e9:.1f} s of {seconds:.1f} s"
    return f"{memory}\nelbowroom: {disk}; {stalled}"


def describe_leak(suspect: str, has_trace: bool) -> str:
    advice = "" if has_trace else "; run with --report FILE.html to see what holds it"
    return f"{suspect}. Spilling hides that until the disk is full{advice}"
