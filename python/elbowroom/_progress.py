"""Shows that a slow step is moving: one line redrawn on a terminal, two plain lines in a log."""

import contextlib
import sys
import time


class Progress:
    def __init__(self, title: str, steps: int) -> None:
        self._title = f"elbowroom: {title}"
        self._steps = steps
        self._began = time.monotonic()
        self._shown = ""
        self._terminal = False
        with contextlib.suppress(AttributeError, ValueError):
            self._terminal = sys.stderr.isatty()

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


def _write(text: str) -> None:
    # Through sys.stderr, which is what a notebook shows. It may be closed, or None.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()
