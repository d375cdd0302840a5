"""Counts what a steady ResNet-50 step asks of the simulated GPU's driver.

python -m tests.simulator.gpu --no-values --cudnn -- \\
    elbowroom run --budget 800MiB benchmarks/gpu_traffic.py
"""

import json

import torch
import torchvision
from simulated_gpu import count

COUNTS = ("mapping_calls", "synchronisations", "bytes_to_host", "time_ns", "kernel_ns")
WARM_STEPS, STEPS, BATCH = 3, 4, 16

net = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)


def train(steps: int) -> list[int]:
    for _ in range(steps):
        optimizer.zero_grad()
        net(torch.randn(BATCH, 3, 224, 224, device="cuda")).sum().backward()
        optimizer.step()
    torch.cuda.synchronize()
    return [count(name) for name in COUNTS]


before, after = train(WARM_STEPS), train(STEPS)
figures = {name: (after[at] - before[at]) // STEPS for at, name in enumerate(COUNTS)}
figures["allocated_mib"] = torch.cuda.max_memory_allocated() >> 20
figures["reserved_mib"] = torch.cuda.max_memory_reserved() >> 20
print(json.dumps(figures))
