"""Makes tensors until there is nowhere to put them, then checks every one and goes on."""

import array
import resource

import torch
from support import MIB, note, stats

ELEMENTS = MIB


def _numbered(index):
    return torch.arange(index * ELEMENTS, (index + 1) * ELEMENTS, dtype=torch.int32)


def _is_intact(tensor, index):
    """Through NumPy and with no new array, since there is no room for one, or for an operator."""
    numbers = array.array("i", range(index * ELEMENTS, (index + 1) * ELEMENTS))
    return tensor.numpy().tobytes() == numbers.tobytes()


def fill():
    tensors, message = [], None
    try:
        for index in range(100):
            tensors.append(_numbered(index))
    except torch.OutOfMemoryError as error:
        message = str(error)
    intact = [_is_intact(t, index) for index, t in enumerate(tensors)]
    note(message=message, intact=intact, file_bytes=stats()["spill_file_bytes"])

    del tensors[6:]
    note(went_on=[torch.equal(t, _numbered(index)) for index, t in enumerate(tensors)])


def fill_under_a_file_size_limit():
    """The limit is no multiple of a page, so the last write is short before one fails."""
    _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (49 * MIB, hard))
    fill()
