"""Several threads in one budget."""

import faulthandler
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from support import MIB, noise, note, push_out


def _train_alone(seed):
    """A product holds three tensors of 13 MiB: one fits in the budget, and two do not."""
    generator = torch.Generator().manual_seed(seed)
    weight = noise(13, generator).requires_grad_()
    for _ in range(2):
        x = noise(13, generator)
        for _ in range(2):
            x = (x * weight).tanh()
        x.sum().backward()
        with torch.no_grad():
            weight.sub_(weight.grad, alpha=0.1)
        weight.grad = None
    return weight


def room_for_one_operator():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(_train_alone, range(4)))


def shared_weights():
    weights = [torch.randn(1024, 1024) / 32 for _ in range(40)]

    def infer(x):
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(infer, torch.randn(6, 8, 1024)))


def sampling_beside_a_reader_of_the_random_state():
    """multinomial allocates under the generator's lock, which the reader takes with the GIL."""
    rows = [noise(4).view(64, -1) for _ in range(24)]
    with ThreadPoolExecutor(1) as pool:
        samples = pool.submit(lambda: [torch.multinomial(row, 4) for row in rows])
        while not samples.done():
            torch.get_rng_state()
    return samples.result()


def stores_racing_evictions():
    """NumPy adds with the GIL released, so its stores land while the block is being written out."""
    tensor = torch.zeros(20 * MIB // 4, dtype=torch.int32)
    alias, stop = tensor.numpy(), threading.Event()

    def count():
        rounds = 0
        while not (rounds and stop.is_set()):
            np.add(alias, 1, out=alias)
            rounds += 1
        return rounds

    with ThreadPoolExecutor(1) as pool:
        rounds = pool.submit(count)
        try:
            for _ in range(12):
                push_out()
                tensor.max()
        finally:
            stop.set()
    note(wrong_elements=int(np.count_nonzero(alias != rounds.result())))
    return tensor - rounds.result()


def stores_racing_evictions_with_faulthandler():
    """faulthandler replaces the SIGSEGV handler that makes those stores wait."""
    faulthandler.enable()
    try:
        return stores_racing_evictions()
    finally:
        faulthandler.disable()
