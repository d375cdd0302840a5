"""What scenarios share. On stock PyTorch the parts that need elbowroom do nothing."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

MIB = 1 << 20
ON_STOCK = os.environ.get("SCENARIO_ON_STOCK") == "1"
FOLDER = Path(os.environ.get("SCENARIO_FOLDER", "."))

if not ON_STOCK:
    import elbowroom

facts = {}


def note(**observed):
    """Hands values to the test. Unlike the result, they may differ from stock's."""
    facts.update(observed)


def stats():
    return defaultdict(int) if ON_STOCK else elbowroom.stats()


def trim():
    if not ON_STOCK:
        elbowroom.trim()


def push_out():
    """Evicts all but 8 MiB, even blocks that go last, by an operator that needs the rest."""
    if not ON_STOCK:
        torch.ones(stats()["budget_bytes"] - 8 * MIB, dtype=torch.uint8)


def noise(mib, generator=None):
    return torch.rand(mib * MIB // 4, generator=generator)


def status_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def digest(value):
    """Hashes tensors, arrays and plain values, nested in any way."""
    sha = hashlib.sha256()
    _feed(sha, value)
    return sha.hexdigest()[:16]


def _feed(sha, value):
    if isinstance(value, torch.Tensor):
        sha.update(f"{value.dtype}{value.shape}".encode())
        dense = value.detach() if value.layout == torch.strided else value.detach().to_dense()
        # Through small copies: the original's pointer never escapes, and the read is declared.
        for piece in dense.reshape(-1).split(MIB // value.element_size()):
            copy = piece.clone(memory_format=torch.contiguous_format).cpu()
            if copy.numel():
                # `numpy()` on a small one would secure all of its neighbours too.
                raw = copy.view(torch.uint8)
                sha.update(raw.numpy() if raw.numel() > MIB // 32 else bytes(raw.tolist()))
    elif isinstance(value, np.ndarray | bytes | bytearray):
        sha.update(value)
    elif isinstance(value, Mapping):
        _feed(sha, sorted(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            _feed(sha, item)
    else:
        sha.update(repr(value).encode())


def train(net, loss_of_batch, steps=2):
    """Returns gradients too: a deep net's first layers get updates too small to show in weights."""
    losses = []
    for _ in range(steps):
        net.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        # By hand, since torch.optim imports the compiler, which takes each process two seconds.
        for weight in net.parameters():
            weight.detach().sub_(weight.grad, alpha=0.01)
        losses.append(loss.item())
    assert np.isfinite(losses).all(), "a run that diverged would equal any other"
    return losses, net.state_dict(), [weight.grad for weight in net.parameters()]


def wide_net(layers):
    """4 MiB of weights a layer, and next to no activations."""
    return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(layers)))


def train_wide_net(net, steps=2):
    return train(net, lambda: net(torch.randn(4, 1024)).square().mean(), steps)
