"""The file that `--stats` names."""

import os
import stat


def check(path: str) -> None:
    """Finds out now, and not after the run, that `path` is unwritable. Changes no file."""
    try:
        if not os.path.exists(path):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
            os.unlink(os.path.realpath(path))
        elif not stat.S_ISFIFO(os.stat(path).st_mode):  # Closing a pipe would end its reader.
            os.close(os.open(path, os.O_WRONLY))
    except OSError as error:
        raise _unwritable(path, error) from None


def write(path: str, stats: dict[str, int]) -> None:
    # Plain names and integers. Importing json this late could find the program's own json.py.
    members = ",\n".join(f'  "{name}": {value}' for name, value in stats.items())
    try:
        with open(path, "wb") as file:
            file.write(f"{{\n{members}\n}}\n".encode())
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: str, error: OSError) -> ValueError:
    return ValueError(f"cannot write the statistics to {path}: {error.strerror}")
