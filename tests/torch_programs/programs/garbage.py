"""Tensors that only Python's collector can free, in a budget with spilling off."""

import torch
from support import MIB, digest, noise


class Cycle:
    def __init__(self, held):
        self.held = held
        self.itself = self


class DrawsWhenFinalized(Cycle):
    def __del__(self):
        torch.rand(1000, generator=torch.Generator()).sum()


class LeakyDouble(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return Cycle(x.repeat(2)).held[: len(x)] * 2

    @staticmethod
    def backward(ctx, gradient):
        return Cycle(gradient.repeat(2)).held[: len(gradient)] * 2


def _beside_garbage(operator):
    """Sweeps the room left, so that each allocation in the operator is at some point the first
    to fail. The cycle is held until the last moment, or a paced collection would take it early.
    """
    x = noise(12).view(12, 64, 64, 64)
    seen = []
    for mib in range(16, 48, 4):
        cycle = Cycle([torch.ones(MIB // 2) for _ in range(mib // 2)])
        del cycle
        seen.append(digest(operator(x)))
    return seen, torch.get_rng_state()


def cycles():
    return [Cycle(noise(8)).held.sum() for _ in range(32)]


def cycles_through_empty_alone():
    """No intercepted operator runs here, so the allocation itself has to lead to a collection."""
    return [Cycle(torch.empty(8 * MIB, dtype=torch.uint8)).held.shape for _ in range(32)]


def cycles_in_a_custom_function():
    x = start = noise(4).requires_grad_()
    for _ in range(16):
        x = LeakyDouble.apply(x)
    x.sum().backward()
    return x, start.grad


def finalizers_that_run_operators():
    return [DrawsWhenFinalized(noise(8)).held.sum() for _ in range(32)]


def retried_dropout():
    """It draws its mask before it allocates its result."""
    return _beside_garbage(lambda x: torch.native_dropout(x, 0.5, True))


def retried_with_its_own_generator():
    generator = torch.Generator().manual_seed(1)
    seen = _beside_garbage(lambda x: torch.multinomial(x.view(-1, 4), 2, generator=generator))
    return seen, generator.get_state()


def retried_batch_norm():
    norm = torch.nn.BatchNorm2d(64).requires_grad_(False)
    seen = _beside_garbage(norm), _beside_garbage(lambda x: norm(x.transpose(2, 3)))
    return seen, norm.state_dict()
