"""PyTorch's own memory profile, which the allocator has to feed."""

import torch
from support import noise, note
from torch.profiler import ProfilerActivity, profile


def profile_memory():
    x = noise(8)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        results = [torch.neg(x) for _ in range(16)]
        del results
    rows = {row.key: (row.count, row.cpu_memory_usage) for row in profiler.key_averages()}
    note(allocated=rows["aten::neg"][1], freed=-rows["[memory]"][1])
    return rows["aten::neg"]
