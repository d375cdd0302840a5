"""Spawns two ranks. Each collective is under way on one of them while it spills all else."""

import contextlib
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import elbowroom

COUNT = 1 << 20


def is_safe(tensor):
    """Whether it is ordinary memory or a shared mapping. A spilled page is a private one."""
    # `data_ptr` would itself keep it in memory, or map it from the file for good.
    address = torch._C._data_address(tensor) + tensor.nbytes // 2
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(part, 16) for part in line.split()[0].split("-"))
        if begin <= address < end:
            return line.split()[4] == "0" or line.split()[1].endswith("s")
    raise LookupError


def push_out():
    return sum(each.sum() for each in [torch.ones(COUNT) for _ in range(24)])


def has_the_whole_budget():
    """Gloo frees its scratch memory on a thread of its own, a moment after the work is over."""
    for _ in range(600):
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(45 << 20, dtype=torch.uint8)
            return True
        time.sleep(0.1)
    return False


def overlapped(rank, name, start, buffer):
    """Rank 1 joins in only once rank 0 has looked."""
    gate = Path(f"{name}.gate")
    push_out()
    while rank == 1 and not gate.exists():
        time.sleep(0.01)
    work = start()
    push_out()
    was_safe = is_safe(buffer)
    gate.touch()
    work.wait()
    del work
    total = buffer.double().sum().item()
    return {"during": was_safe, "let_go": has_the_whole_budget(), "mean": total / buffer.numel()}


def main(rank):
    store = f"file://{Path.cwd()}/store"
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    a, b, c = (torch.full((size,), rank + 1.0) for size in (COUNT, 2 * COUNT, COUNT))
    tiny, own = torch.full((4,), rank + 1.0), torch.full((COUNT,), rank + 1.0)
    starts = {
        "reduce": (lambda: dist.all_reduce(a, async_op=True), a),
        "tiny": (lambda: dist.all_reduce(tiny, async_op=True), tiny),
        "gather": (lambda: dist.all_gather(list(b.chunk(2)), own, async_op=True), b),
        "receive": (lambda: dist.isend(c, 0) if rank else dist.irecv(c, 1), c),
    }
    facts = {name: overlapped(rank, name, *each) for name, each in starts.items()}

    # More than the budget is queued, by a rank that is ahead.
    many = [torch.ones(COUNT) for _ in range(32)]
    time.sleep(rank)
    for work in [dist.all_reduce(each, async_op=True) for each in many]:
        work.wait()
    facts["queued"] = sum(each.mean().item() for each in many)

    flat = torch.from_numpy(np.zeros(24 * COUNT, np.float32))
    dist.all_reduce(flat[:1000].add_(0.5))
    facts["slice"] = flat[:2000].sum().item()

    dist.all_reduce(kept := torch.ones(6 * COUNT))
    with elbowroom.budget("16MiB"):
        del kept
    if rank == 0:
        json.dump(facts, sys.stdout)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
