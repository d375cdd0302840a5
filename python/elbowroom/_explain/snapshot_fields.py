"""Reads a snapshot's fields, any of which may be missing or of the wrong type.

No message quotes a value: its text could be endless.
"""

from collections.abc import Sequence
from typing import Any

from elbowroom._core import BadTrace

Record = dict[Any, Any]

_LARGEST = 1 << 56  # What a trace can hold, for sizes and for times.
_LONGEST_NAME = 1000


def malformed(fault: str) -> BadTrace:
    return BadTrace(f"is not a valid memory snapshot: {fault}")


def record(value: object, what: str) -> Record:
    if type(value) is not dict:
        raise malformed(f"{what} is {_kind(value)}, not a dict")
    return value


def items(value: object, what: str) -> Sequence[Any]:
    """None, as for a missing field, is empty."""
    if type(value) is list or type(value) is tuple:
        return value
    if value is None:
        return ()
    raise malformed(f"{what} is {_kind(value)}, not a list")


def count(owner: Record, key: str, what: str) -> int:
    value = owner.get(key)
    if type(value) is int and 0 <= value < _LARGEST:
        return value
    raise _bad_number(value, key, what)


def address(owner: Record, key: str, what: str) -> int:
    """Some writers store a pointer as a signed number."""
    value = owner.get(key)
    if type(value) is int and -(1 << 63) <= value < 1 << 64:
        return value
    raise _bad_number(value, key, what)


def name(owner: Record, key: str, what: str) -> str:
    value = owner.get(key)
    if type(value) is not str:
        raise malformed(f"the `{key}` of {what} is {_kind(value)}, not a string")
    return value if len(value) <= _LONGEST_NAME else value[-_LONGEST_NAME:]


def _bad_number(value: object, key: str, what: str) -> BadTrace:
    fault = "out of range" if type(value) is int else f"{_kind(value)}, not an integer"
    return malformed(f"the `{key}` of {what} is {fault}")


def _kind(value: object) -> str:
    return "missing" if value is None else f"of type {type(value).__name__}"
