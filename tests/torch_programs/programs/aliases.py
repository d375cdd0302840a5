"""Pointers that leave PyTorch, and memory that comes into it from outside."""

import ctypes
import gc
import mmap
import time

import numpy as np
import torch
from support import FOLDER, MIB, digest, noise, note, push_out, stats, status_bytes, trim

# Much more than `push_out` can leave resident, and small enough for two to fit in the budget.
SIZE_MIB = 20


def _array():
    return np.arange(SIZE_MIB * MIB // 4, dtype=np.float32)


def _bystander():
    """Something to spill beside an array, which stays in place if it is another allocator's."""
    return noise(SIZE_MIB)


def _write_from_both_sides(tensor, alias):
    seen = []
    for step in range(3):
        tensor.mul_(1.5)
        push_out()
        seen.append(digest(alias))
        alias[step::4099] = step
        push_out()
        seen.append(digest(tensor))
        # Written while resident, with a copy on disk that is now out of date.
        alias[step::5003] = -step
        push_out()
        seen.append(digest(tensor))
    return seen


def numpy_alias():
    tensor = noise(SIZE_MIB)
    return _write_from_both_sides(tensor, tensor.numpy())


def numpy_alias_taken_while_spilled():
    tensor = noise(SIZE_MIB)
    push_out()
    return _write_from_both_sides(tensor, tensor.numpy())


def dlpack_alias():
    tensor = noise(SIZE_MIB)
    return _write_from_both_sides(tensor, np.from_dlpack(tensor))


def ctypes_pointer():
    tensor = noise(SIZE_MIB)
    floats = (ctypes.c_float * len(tensor)).from_address(tensor.data_ptr())
    return _write_from_both_sides(tensor, np.ctypeslib.as_array(floats))


def aliases_of_small_tensors():
    tensors = [torch.rand(4000) for _ in range(2000)]
    arrays = [tensor.numpy() for tensor in tensors]
    for step in range(2):
        push_out()
        for array in arrays[step::3]:
            array[::100] += 1
        for tensor in tensors[::7]:
            tensor.mul_(2)
    push_out()
    return arrays, tensors


def addresses_never_change():
    tensors = [torch.rand(size) for size in (1, 700, 70_000, 600_001, 3_000_003) for _ in range(6)]
    addresses = [tensor.data_ptr() for tensor in tensors]
    moved = 0
    for action in (push_out, lambda: [tensor.add_(1) for tensor in tensors], trim) * 2:
        action()
        moved += sum(t.data_ptr() != address for t, address in zip(tensors, addresses, strict=True))
    note(moved=moved, misaligned=sum(address % 64 != 0 for address in addresses))
    return tensors


def system_calls_on_a_spilled_tensor():
    """The kernel takes no signal: memory that it cannot reach would be EFAULT."""
    source, target = noise(SIZE_MIB), torch.zeros(SIZE_MIB * MIB // 4)
    source_alias, target_alias = source.numpy(), target.numpy()
    with (FOLDER / "raw").open("w+b", buffering=0) as file:
        push_out()
        written = file.write(source_alias)
        file.seek(0)
        push_out()
        read = file.readinto(target_alias)
    push_out()
    return written, read, torch.equal(source, target), target


def from_numpy():
    array, bystander = _array(), _bystander()
    before = stats()["adopted_bytes"]
    tensor = torch.from_numpy(array)
    seen = _write_from_both_sides(tensor, array)
    note(adopted=stats()["adopted_bytes"] - before)
    return seen, bystander


def from_numpy_at_an_odd_offset():
    """The bytes on either side share pages with the tensor, and are not its to change."""
    array, bystander = _array(), _bystander()
    inner = array[1001:-777]
    return _write_from_both_sides(torch.from_numpy(inner), inner), array, bystander


def two_tensors_over_one_array():
    array, bystander = _array(), _bystander()
    first, second = torch.from_numpy(array[:4_000_000]), torch.from_numpy(array[1_000_000:])
    for tensor in (first, second, first):
        tensor.mul_(3)
        push_out()
    del first, tensor
    second.add_(1)
    return array, bystander


def array_outlives_its_tensor():
    array = _array()
    before = stats()["adopted_bytes"]
    tensor = torch.from_numpy(array).mul_(3)
    push_out()
    del tensor
    gc.collect()
    note(adopted=stats()["adopted_bytes"] - before)
    # These take over whatever space in the spill file the tensor gave up.
    others = [noise(8) for _ in range(10)]
    push_out()
    trim()
    array[::1000] += 1
    return array, others


def shared_memory():
    """A second mapping of the same file stands in for another process."""
    before = stats()["adopted_bytes"]
    with (FOLDER / "shared").open("w+b") as file:
        file.truncate(SIZE_MIB * MIB)
        ours, theirs = mmap.mmap(file.fileno(), 0), mmap.mmap(file.fileno(), 0)
    tensor = torch.frombuffer(ours, dtype=torch.float32).add_(1)
    seen = _write_from_both_sides(tensor, np.frombuffer(theirs, dtype=np.float32))
    moved = noise(SIZE_MIB)
    push_out()
    moved.share_memory_().add_(1)
    note(adopted=stats()["adopted_bytes"] - before)
    return seen, moved


def undeclared_reads():
    """No operator runs after the reads, so only the product's own watch can trim them."""
    idle = status_bytes("VmRSS")
    arrays = [noise(SIZE_MIB).numpy() for _ in range(12)]
    push_out()
    seen = digest(arrays)
    budget = stats()["budget_bytes"]
    deadline = time.monotonic() + 20
    while budget and status_bytes("VmRSS") - idle > budget and time.monotonic() < deadline:
        time.sleep(0.05)
    note(settled_growth=status_bytes("VmRSS") - idle)
    return seen, arrays
