"""Each function has one fault, and a comment names its kind. Arguments choose the functions."""

import contextlib
import copy
import functools
import gc
import random
import sys
import threading

import torch
import torch.nn.functional as F
from torch import nn

N = 2_000_000
STEPS = 12


def network():
    return nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.Tanh())


def running_total():
    weight, total = torch.ones(N, requires_grad=True), 0.0
    for _ in range(STEPS):
        hidden = weight * 2  # graph_kept: total
        total += hidden.sin().sum()


def validation_losses():
    model, losses = network(), []
    for _ in range(STEPS):
        output = model(torch.ones(4096, 64))  # graph_kept: losses
        losses.append(output.sum())


def retained_state():
    weight, state = torch.ones(N, requires_grad=True), torch.zeros(N)
    for _ in range(STEPS):
        state = (state + weight).tanh()  # graph_kept: state
        state.sum().backward(retain_graph=True)


def gradient_with_graph():
    for _ in range(STEPS):
        leaf = torch.ones(N, requires_grad=True)  # graph_kept
        leaf.tanh().sum().backward(create_graph=True)  # graph_kept


def first_tokens():
    features = []
    for _ in range(STEPS):
        activation = torch.ones(16, 2048, 64)  # pinned_by_view: features
        features.append(activation[:, 0])
    torch.stack(features)


def slices_as_arrays():
    rows = {}
    for step in range(STEPS):
        scores = torch.rand(1000, 2000)  # pinned_by_view: rows
        rows[step] = scores[0].detach().numpy()


def hoarding_hook():
    saved, layer = [], nn.ReLU()
    layer.register_forward_hook(lambda module, inputs, output: saved.append(inputs[0]))
    with torch.no_grad():
        for _ in range(STEPS):
            layer(torch.ones(N))  # growth: saved


def cache_on_an_object():
    class Trainer:
        def __init__(self):
            self.cache = {}
            self.callback = self.step  # A cycle, which is not why the cache grows.

        def step(self, index):
            self.cache[index] = torch.ones(N).add_(index)  # growth: cache

    trainer = Trainer()
    for index in range(STEPS):
        trainer.callback(index)


def every_epochs_weights():
    model, best = nn.Linear(1024, 2048), []
    for _ in range(STEPS):
        model(torch.ones(1, 1024)).sum().backward()
        best.append(copy.deepcopy(model.state_dict()))  # growth


def many_small_tensors():
    history = []
    for _ in range(3000):
        history.append(torch.ones(5000))  # growth: history


def on_another_thread():
    def work():
        for _ in range(STEPS):
            kept.append(torch.ones(N))  # growth: kept

    kept = []
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def kept_exceptions():
    def attempt():
        batch = torch.ones(N)  # growth: errors
        raise ValueError(batch.shape)

    errors = []
    for _ in range(STEPS):
        try:
            attempt()
        except ValueError as error:
            errors.append(error)


def unbounded_replay_buffer():
    buffer, choose = [], random.Random(0).choice
    for _ in range(4 * STEPS):
        buffer.append(torch.ones(N // 2))  # growth: buffer
        choose(buffer).sum()


def unbounded_cache():
    @functools.cache
    def mask(length):
        return torch.ones(N + length)  # growth: mask's cache

    for length in range(STEPS):
        mask(length)


def sparse_copies():
    matrix, copies = torch.ones(1000, 400).to_sparse(), []
    for _ in range(STEPS):
        copies.append(matrix.clone())  # growth: copies


def statistics_with_a_graph():
    model = nn.Sequential(nn.Linear(64, 512), nn.Tanh())
    model[1].register_buffer("mean", torch.zeros(512))
    for _ in range(STEPS):
        output = model(torch.ones(4096, 64))  # graph_kept: model[1].mean
        model[1].mean = model[1].mean + output.mean(0)


def result_on_ctx():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.result = x * 2  # cycle
            return ctx.result

    source = torch.ones(N, requires_grad=True)
    for _ in range(STEPS):
        Double.apply(source)


def object_that_owns_itself():
    class Node:
        pass

    for _ in range(STEPS):
        node = Node()
        node.me, node.data = node, torch.ones(N)  # cycle


def broadcast_matmul():
    torch.ones(64, 32, 1, 128) @ torch.ones(32, 128, 128)  # hidden_temporary


def mask_sum():
    torch.ones(12 << 20, dtype=torch.bool).sum()  # hidden_temporary


def expanded_loss():
    output, target = torch.ones(4000, 1), torch.ones(1, 4000)
    F.mse_loss(output.expand(-1, 4000), target.expand(4000, -1))  # hidden_temporary


def unfolded_convolution():
    images, kernel = torch.ones(2, 8, 96, 96).double(), torch.ones(3, 8, 9, 9).double()
    F.conv2d(images, kernel, padding=4)  # hidden_temporary


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with contextlib.redirect_stderr(None):
            globals()[name]()
        gc.collect()
