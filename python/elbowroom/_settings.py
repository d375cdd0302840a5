"""Turns flags, keywords and ELBOWROOM_* variables into values for the core."""

from __future__ import annotations

import os

from elbowroom import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Settings = dict[str, Any]
    """Keyword arguments of `_core.start`."""

DEFAULTS: Settings = {
    "budget": None,
    "spill": True,
    "spill_dir": None,
    "spill_limit": None,
    "spill_rate": None,
}


def read_size(value: int | str) -> int:
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise TypeError(f"a size is a number of bytes or text such as '4GiB', not {value!r}")
    return _core.parse_size(str(value))


def read_budget(value: int | str) -> int:
    """Reads `8G` or `cpu=8G`."""
    if not isinstance(value, str) or "=" not in value:
        return read_size(value)
    # Cutting at "=" first leaves the comma of `cpu=1,5G` to the size, whose error explains it.
    first, *middle, last = value.split("=")
    devices = [name.strip().lower() for name in (first, *(m.rpartition(",")[2] for m in middle))]
    for device in devices:
        if device.partition(":")[0] == "cuda":
            raise ValueError("CUDA is not served yet; give a budget for the CPU only")
        if device != "cpu":
            raise ValueError(f"{device!r} is not a device; write SIZE or cpu=SIZE")
    if len(devices) > 1:
        raise ValueError("cpu is given more than one budget")
    return read_size(last)


def read_rate(value: int | str) -> int:
    return read_size(value.removesuffix("/s") if isinstance(value, str) else value)


def read_path(value: str | os.PathLike[str]) -> str:
    """Makes the path absolute, since the program may change its folder before the path is used."""
    path = os.fspath(value)
    if not path:
        raise ValueError("the path is empty")
    path = os.path.expanduser(path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def _read_no_spill(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{text!r} is neither 1 nor 0")
    return word in ("0", "false", "no", "off")


# For each setting: its variable, the reader of that, and the reader of a flag or keyword.
_SOURCES: dict[str, tuple[str, Callable[[str], object], Callable[[Any], object]]] = {
    "budget": ("ELBOWROOM_BUDGET", read_budget, read_budget),
    "spill": ("ELBOWROOM_NO_SPILL", _read_no_spill, bool),
    "spill_dir": ("ELBOWROOM_SPILL_DIR", read_path, read_path),
    "spill_limit": ("ELBOWROOM_SPILL_LIMIT", read_size, read_size),
    "spill_rate": ("ELBOWROOM_SPILL_RATE", read_rate, read_rate),
}


def read_given(given: Mapping[str, object], label: Callable[[str], str] = str) -> Settings:
    """Reads flags or keywords. An error begins with the `label` of the setting at fault."""
    return {
        name: None if value is None else _read(label(name), _SOURCES[name][2], value)
        for name, value in given.items()
    }


def complete(given: Settings) -> Settings:
    """Fills what was not given from the variables, then from the defaults."""
    settings = DEFAULTS | given
    for name, (variable, reader, _) in _SOURCES.items():
        if name not in given and (text := os.environ.get(variable)):
            settings[name] = _read(variable, reader, text)
    return settings


def _read(label: str, reader: Callable[[Any], object], value: object) -> object:
    try:
        return reader(value)
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None
