"""A gated recurrent net whose states are 20 KiB and whose weights are 25 KiB each."""

import torch
from support import train
from torch import nn

BATCH, WIDTH = 64, 80

# The stack of all states is 14 MiB, but they lie among ten times as much that autograd saved.
STEPS = 700


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x, state):
        reset = self.gates[0](x + state).sigmoid()
        update = self.gates[1](x - state).sigmoid()
        candidate = self.gates[2](x + reset * state).tanh()
        return update * state + (1 - update) * candidate


def _states(cell):
    state = torch.zeros(BATCH, WIDTH)
    for _ in range(STEPS):
        state = cell(torch.randn(BATCH, WIDTH), state)
        yield state


def running_loss():
    cell = Cell()
    return train(cell, lambda: sum(state.square().mean() for state in _states(cell)) / STEPS)


def stacked_states():
    cell = Cell()
    return train(cell, lambda: torch.stack(list(_states(cell))).mean())


def survivors_on_every_page():
    """One tensor in sixteen stays, so no page empties and the holes have to be used or spilled."""
    kept = []
    for _ in range(6):
        batch = [torch.rand(500 + 997 * (index % 7)) for index in range(3000)]
        kept += batch[::16]
        for tensor in kept[::5]:
            tensor.add_(1)
    return kept
