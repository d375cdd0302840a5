"""Loads a pickle of plain containers from a source that cannot be trusted."""

import io
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from elbowroom._core import BadTrace, PickleScreen, available_budget

LIMIT = 2 << 30
LIMIT_IN_WORDS = "the limit for a snapshot is 2 GiB"


class Loaded(NamedTuple):
    value: object
    dicts: int
    """How many distinct ones it has. Through shared references a walk can meet far more."""


def load(chunks: Iterator[bytes]) -> Loaded:
    screen = PickleScreen(available_budget())
    screened = _screened(chunks, screen)
    try:
        value = _Unpickler(io.BufferedReader(_Stream(screened), 1 << 16)).load()
    except (BadTrace, OSError, MemoryError):
        raise
    except Exception as error:
        # Damage surfaces as nearly any exception, whose text may quote the file.
        raise BadTrace(f"is a damaged pickle: {ascii(str(error))[1:-1][:100]}") from None
    # A gzip file's checksum is at its very end.
    for _ in screened:
        pass
    return Loaded(value, screen.dicts)


def _screened(chunks: Iterator[bytes], screen: PickleScreen) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > LIMIT:
            raise BadTrace(f"is too large: {LIMIT_IN_WORDS}")
        screen.feed(chunk)
        yield chunk
    if not screen.is_finished:
        raise BadTrace(f"is cut short: its pickle ends early, at byte {size}")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        """A second lock: the screen lets no global through."""
        raise BadTrace("is a pickle that names a global; none of it was run")


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size
