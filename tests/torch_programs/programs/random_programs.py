"""Runs a list of steps that test_random_programs.py has drawn."""

import contextlib
import json
import os
import threading
from pathlib import Path

import torch
from support import MIB, ON_STOCK, digest, push_out

ROWS, COLUMNS, MOST_TENSORS = 1024, 1024, 24

_NEW = [
    lambda a, b: a + b,
    lambda a, b: (a * b).tanh(),
    lambda a, b: torch.rand_like(a) - b.sin(),
    lambda a, b: torch.nn.functional.dropout(a),
    lambda a, b: a.softmax(1),
    lambda a, b: torch.where(a > b, a, b),
    lambda a, b: a.clone(),
    lambda a, b: a[:, :8] @ b[:8] / 8,
    lambda a, b: torch.cat([a[::2], b[1::2]]),
    lambda a, b: a - b.mean(0),
    # Views, and copies that share a storage.
    lambda a, b: a.t(),
    lambda a, b: a.detach(),
    lambda a, b: a[:].view_as(b),
    lambda a, b: torch.from_numpy(a.numpy()),
]
_IN_PLACE = [
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.add_(b.cos()),
    lambda a, b: a.copy_(b.neg()),
    lambda a, b: a[100:200].zero_(),
    lambda a, b: a.uniform_(),
    lambda a, b: torch.sigmoid(b.clone(), out=a),
    lambda a, b: a.data.relu_(),
    lambda a, b: torch._foreach_mul_([a], 0.25),
]


class _Machine:
    """Each step takes two tensors and a number, and any step is valid at any time."""

    def __init__(self):
        self.tensors = [torch.randn(ROWS, COLUMNS) for _ in range(4)]
        self.arrays, self.seen = [], []
        self.budgets = contextlib.ExitStack()

    def make(self, a, b, number):
        self.tensors.append(_NEW[number % len(_NEW)](a, b))

    def make_several(self, a, b, number):
        for offset in range(4):
            self.make(self.tensors[-1] if offset else a, b, number + offset)

    def change(self, a, b, number):
        _IN_PLACE[number % len(_IN_PLACE)](a, b)

    def forget(self, a, b, number):
        if len(self.tensors) > 2:
            del self.tensors[number % len(self.tensors)]

    def differentiate(self, a, b, number):
        leaf = result = a.detach().requires_grad_()
        for offset in range(3):
            result = _NEW[(number + offset) % 10](result, b) + leaf
        self.tensors += torch.autograd.grad(result.square().mean(), leaf)

    def take_array(self, a, b, number):
        self.arrays = [*self.arrays[-2:], a.numpy()]

    def write_array(self, a, b, number):
        if self.arrays:
            self.arrays[number % len(self.arrays)][number % ROWS :: 64] += 1

    def read_undeclared(self, a, b, number):
        self.seen.append(a[number % ROWS, :4].tolist())

    def on_two_threads(self, a, b, number):
        results = []
        thread = threading.Thread(target=lambda: results.append((a.sin() * b).cos()))
        thread.start()
        self.tensors.append((b.tanh() + a).sin())
        thread.join()
        self.tensors.append(results[0])

    def fork(self, a, b, number):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.write(writer, digest(a.numpy()[::16].copy()).encode())
            finally:
                os._exit(0)
        os.close(writer)
        a.add_(1)
        with os.fdopen(reader) as pipe:
            self.seen.append(pipe.read())
        assert os.waitpid(child, 0)[1] == 0

    def change_budget(self, a, b, number):
        self.budgets.close()
        if not ON_STOCK:
            import elbowroom

            self.budgets.enter_context(elbowroom.budget((48 + number % 16) * MIB))

    def evict(self, a, b, number):
        push_out()

    def run(self, steps):
        with self.budgets:
            for name, first, second, number in steps:
                a, b = (self.tensors[-1 - index % len(self.tensors)] for index in (first, second))
                getattr(self, name)(a, b, number)
                del self.tensors[:-MOST_TENSORS]
        return digest([self.tensors, [array.copy() for array in self.arrays], self.seen])


def program(path, index):
    return _Machine().run(json.loads(Path(path).read_text())[int(index)])
