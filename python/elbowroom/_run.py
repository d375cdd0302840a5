"""The second half of `elbowroom run`: what happens before and after the user's program.

Whatever is imported on the way here stays in the program's memory and in its `sys.modules`, so
these modules import nothing that a bare interpreter does not have built in.
"""

from __future__ import annotations

import atexit
import io
import os
import sys
import time

from elbowroom import _arena, _core, _stats_file, _summary
from elbowroom._messages import BAD_INPUT, flush, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from elbowroom._settings import Settings


def begin(settings: Settings, stats_path: str | None) -> None:
    try:
        arena = _arena.start(settings)
        arena.serve_torch(_stop)
    except (ValueError, RuntimeError) as error:
        _stop(error)
    # Handlers run last in, first out, once threads are joined: this one follows all the program's.
    atexit.register(_finish, arena, stats_path)


def _finish(arena: _arena.Arena, stats_path: str | None) -> None:
    if arena.inherited:
        return
    stats = _core.stats()
    if arena.attached_at is not None:
        # Timed from there, so that a first run's adapter build does not dilute the daily figure.
        say(_summary.describe(stats, time.monotonic() - arena.attached_at))
    else:
        say(f"{_why_unused()}, so nothing ran under the budget")
    if stats_path is not None:
        try:
            _stats_file.write(stats_path, stats)
        except ValueError as error:
            say(str(error))


def _why_unused() -> str:
    if sys.modules.get("torch") is not None:
        return "PyTorch was loaded around elbowroom's import hook"
    from importlib.machinery import PathFinder

    if PathFinder.find_spec("torch") is None:
        return f"PyTorch is not installed for {sys.executable}"
    return "this process never imported PyTorch"


def _stop(error: Exception) -> NoReturn:
    """Ends the process with no exception, which a handler around `import torch` could swallow."""
    import gc

    for candidate in gc.get_objects():
        if type(candidate) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            flush(candidate)
    say(str(error))
    os._exit(BAD_INPUT)
