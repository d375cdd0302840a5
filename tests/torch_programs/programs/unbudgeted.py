"""What holds with memory to spare."""

import torch
from support import note, stats, status_bytes, trim


def _log_determinant(size):
    points = torch.randn(size, 8, dtype=torch.float64)
    kernel = torch.exp(-torch.cdist(points, points)) + torch.eye(size, dtype=torch.float64)
    return torch.linalg.cholesky(kernel).diagonal().log().sum().item()


def matrices_of_four_sizes():
    began = status_bytes("VmRSS")
    results = [_log_determinant(size) for size in (1234, 3000, 2000, 3500)]
    trim()
    note(
        kept=status_bytes("VmRSS") - began,
        cached=stats()["reserved_bytes"] - stats()["in_use_bytes"],
    )
    return results
