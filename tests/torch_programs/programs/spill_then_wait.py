"""Spills, says so, and holds its tensors until standard input ends."""

import sys

import torch

tensors = [torch.ones(1 << 20) for _ in range(32)]
print("spilled", flush=True)
sys.stdin.read()
