"""Tensors over memory whose owner can take it away, or change it."""

import mmap

import numpy as np
import safetensors.torch
import torch
from support import FOLDER, MIB, noise, note, stats


def a_mapping_that_is_closed():
    def load(index):
        np.full(2 * MIB, index, np.float32).tofile(FOLDER / "shard")
        with (
            (FOLDER / "shard").open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapping,
        ):
            mapped = torch.frombuffer(mapping, dtype=torch.float32)
            return mapped, mapped * 2

    return [doubled for _, doubled in [load(index) for index in range(16)]]


def a_buffer_that_is_resized():
    buffer = bytearray(16 * MIB)
    tensor = torch.frombuffer(buffer, dtype=torch.uint8).add_(1)
    buffer.clear()
    others = [bytearray([index]) * (16 * MIB) for index in range(4)]
    return len(tensor), [noise(8) for _ in range(12)], others


def _rewrite_under(save, load):
    """On stock, a tensor that nobody has written shows the file as it is now."""
    first, second = FOLDER / "first", FOLDER / "second"
    for path, start in ((first, 0), (second, 100)):
        save(
            {str(at): torch.full((2 * MIB,), start + at * 1.0) for at in range(12)}, FOLDER / "new"
        )
        (FOLDER / "new").rename(path)
    weights = load(first)
    before = [(each.min(), each.max()) for each in weights.values()]
    note(adopted=stats()["adopted_bytes"])
    with first.open("r+b") as file:
        file.write(second.read_bytes())
    return before, [(each.min(), each.max()) for each in weights.values()]


def a_checkpoint_that_is_rewritten():
    return _rewrite_under(torch.save, lambda path: torch.load(path, mmap=True))


def a_safetensors_file_that_is_rewritten():
    return _rewrite_under(safetensors.torch.save_file, safetensors.torch.load_file)
