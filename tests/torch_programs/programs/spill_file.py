"""Looks at the spill file from outside, as the kernel shows it."""

import contextlib
import ctypes
import mmap
import os
import stat
from pathlib import Path

import numpy as np
from support import FOLDER, ON_STOCK, noise, note, push_out

SPILL_FOLDER = FOLDER / "spill"


def _spill_file():
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().parent == SPILL_FOLDER:
                return link
    raise AssertionError(f"no file is open in {SPILL_FOLDER}")


def _cached_bytes(path):
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = np.frombuffer(mapping, dtype=np.uint8).ctypes.data
    pages = np.zeros(-(-len(mapping) // mmap.PAGESIZE), dtype=np.uint8)
    failed = ctypes.CDLL(None).mincore(
        ctypes.c_void_p(start), ctypes.c_size_t(len(mapping)), ctypes.c_void_p(pages.ctypes.data)
    )
    assert not failed
    mapping.close()
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE


def rounds_of_changing_sizes():
    """Each round spills 120 MiB, reads it back, changes it, spills it again and frees it."""
    sums, sizes = [], []
    for mib in (4, 5, 3, 12, 1, 8):
        tensors = [noise(mib) for _ in range(120 // mib)]
        sums += [tensor.add_(1).sum().item() for tensor in tensors]
        push_out()
        if not ON_STOCK:
            sizes.append(_spill_file().stat().st_size)
        del tensors
    note(file_sizes=sizes)
    return sums


def as_the_kernel_sees_it():
    tensors = [noise(8) for _ in range(24)]
    for tensor in tensors:
        tensor.add_(1)
    push_out()
    if not ON_STOCK:
        path = _spill_file()
        note(
            mode=stat.S_IMODE(path.stat().st_mode),
            links=path.stat().st_nlink,
            listed=[entry.name for entry in SPILL_FOLDER.iterdir()],
            inherited_by_exec=os.get_inheritable(int(path.name)),
            cached_bytes=_cached_bytes(path),
        )
    return tensors
