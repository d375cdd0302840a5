"""How elbowroom speaks to the user from inside the user's process."""

import os
import sys

BAD_INPUT = 2
"""The exit status for a bad setting or an unfit machine, as for Python's own usage errors."""


class SetupError(RuntimeError):
    """The machine lacks something. The message is one line, and says what to do."""


def say(message: str) -> None:
    """Writes to the real standard error, after whatever the program has printed. Never raises."""
    # Started with descriptor 2 closed, the program may have opened a file of its own there.
    if sys.__stderr__ is None:
        return
    flush(sys.stdout)
    flush(sys.stderr)
    try:
        os.write(2, f"elbowroom: {message}\n".encode(errors="backslashreplace"))
    except OSError:
        return


def flush(stream: object) -> None:
    """Flushes a stream that the program may have closed, or replaced with anything at all."""
    try:
        stream.flush()  # type: ignore[attr-defined]
    except Exception:
        return
