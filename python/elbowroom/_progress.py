"""Shows that a slow step is moving."""

import contextlib
import sys
import time


class Progress:
    """One line redrawn on a terminal, two plain lines in a log."""

    def __init__(self, title: str, steps: int) -> None:
        self._title = f"elbowroom: {title}"
        self._steps = steps
        self._began = time.monotonic()
        self._shown = ""
        self._terminal = _is_terminal()

    def __enter__(self) -> "Progress":
        _write(self._title if self._terminal else f"{self._title}\n")
        return self

    def update(self, done: int) -> None:
        line = f"\r{self._title}: {done}/{self._steps}, {self._seconds()} s"
        if self._terminal and line != self._shown:
            self._shown = line
            _write(line)

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if self._terminal:
            _write("\n")
        elif failure is None:
            _write(f"elbowroom: done in {self._seconds()} s\n")

    def _seconds(self) -> int:
        return round(time.monotonic() - self._began)


class ProgressBar:
    """For work that is usually brief: drawn only on a terminal, only if it lasts, and erased."""

    _PATIENCE = 0.5
    _WIDTH = 24

    def __init__(self, title: str) -> None:
        self._title = f"elbowroom: {title}"
        self._due = time.monotonic() + self._PATIENCE
        self._shown = ""
        self._terminal = _is_terminal()

    def __enter__(self) -> "ProgressBar":
        return self

    def update(self, share: float) -> None:
        """`share` is how much of the work is done, from 0 to 1."""
        if not self._terminal or time.monotonic() < self._due:
            return
        share = min(max(share, 0.0), 1.0)
        line = f"{self._title} [{'#' * int(share * self._WIDTH):<{self._WIDTH}}] {share:4.0%}"
        if line != self._shown:
            self._shown = line
            _write(f"\r{line}")

    def __exit__(self, *failure: object) -> None:
        if self._shown:
            _write(f"\r{' ' * len(self._shown)}\r")


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):
        return sys.stderr.isatty()
    return False


def _write(text: str) -> None:
    # Through sys.stderr, which is what a notebook shows. It may be closed, or None.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
