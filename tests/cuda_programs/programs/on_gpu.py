"""What scenarios for a GPU share."""

import os

import support
import torch
from support import MIB

DEVICE = os.environ.get("SCENARIO_DEVICE", "cuda")


def numbered(mib, first=0):
    """A tensor whose every page differs, and that `is_numbered` can check without a copy of it."""
    return torch.arange(first, first + mib * MIB // 4, dtype=torch.int32, device=DEVICE)


def is_numbered(tensor, first=0):
    pieces = enumerate(tensor.split(MIB // 4))
    return all(torch.equal(piece, numbered(1, first + at * MIB // 4)) for at, piece in pieces)


def stats():
    torch.empty(1, device=DEVICE)
    return support.stats()


def push_out():
    """Spills all that it can, by an operator that needs as much of the budget as it can get."""
    for size in range(stats()["budget_bytes"], 0, -4 * MIB):
        try:
            torch.empty(size, dtype=torch.uint8, device=DEVICE)
        except torch.OutOfMemoryError:
            continue
        return


def refusal(action, kind=torch.OutOfMemoryError):
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError("it was not refused")
