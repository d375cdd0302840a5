"""Wastes memory in four ways, none of them a leak of tensors."""

import io
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Greedy(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        if not hasattr(self, "table"):
            self.table = np.ones(160 << 20, np.uint8)
        return torch.ones(4096, 64)


file = io.BytesIO()
torch.save({index: torch.ones(1 << 20) for index in range(10)}, file)
file.seek(0)
checkpoint = torch.load(file)  # idle
model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.Tanh())

log = []
for batch in DataLoader(Greedy(), None, num_workers=2, multiprocessing_context="fork"):  # workers
    model(batch).sum().item()  # graph_unused
    log.append((np.ones(4 << 20, np.uint8), time.sleep(0.05)))  # outside_growth
