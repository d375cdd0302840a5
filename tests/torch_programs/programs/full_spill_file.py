"""Makes tensors until there is nowhere to put them, then checks every one and goes on."""

import resource

import numpy as np
import torch
from support import MIB, note, stats

ELEMENTS = MIB


def _numbered(module, index):
    return module.arange(index * ELEMENTS, (index + 1) * ELEMENTS, dtype=module.int32)


def fill():
    tensors, message = [], None
    try:
        for index in range(100):
            tensors.append(_numbered(torch, index))
    except torch.OutOfMemoryError as error:
        message = str(error)
    # Through NumPy, since an operator would need room that is not there.
    intact = [np.array_equal(t.numpy(), _numbered(np, index)) for index, t in enumerate(tensors)]
    note(message=message, intact=intact, file_bytes=stats()["spill_file_bytes"])

    del tensors[6:]
    note(went_on=[torch.equal(t, _numbered(torch, index)) for index, t in enumerate(tensors)])


def fill_under_a_file_size_limit():
    """The limit is no multiple of a page, so the last write is short before one fails."""
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (49 * MIB, hard))
    fill()
