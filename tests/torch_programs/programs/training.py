"""Models and autograd modes. Each keeps several budgets' worth alive, in tensors of a few MiB."""

import torch
import torch._dynamo  # torch.func imports it late, which would count as growth.
import torch.nn.functional as F
from support import train
from torch import nn


def _deep_mlp(layers, width=64):
    return nn.Sequential(
        *(part for _ in range(layers) for part in (nn.Linear(width, width), nn.SiLU()))
    )


def autocast_bfloat16():
    # Narrow layers, because bfloat16 products are slow on a CPU without instructions for them.
    net = _deep_mlp(24, width=16)

    def loss():
        with torch.autocast("cpu", torch.bfloat16):
            return F.mse_loss(net(torch.randn(1 << 17, 16)), torch.randn(1 << 17, 16))

    return train(net, loss, steps=1)


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True)
    net = nn.Sequential(
        nn.Embedding(512, 128), nn.TransformerEncoder(layer, 6), nn.Linear(128, 512)
    )
    lengths = iter([128, 117, 123])

    def loss():
        tokens = torch.randint(512, (16, next(lengths)))
        return F.cross_entropy(net(tokens).flatten(0, 1), tokens.roll(1, 1).flatten())

    return train(net, loss, steps=3)


def lstm():
    net = nn.LSTM(64, 64, num_layers=24, dropout=0.1)
    return train(net, lambda: net(torch.randn(64, 32, 64))[0].square().mean())


def func_grad():
    net = _deep_mlp(24)
    inputs = torch.randn(1 << 14, 64)

    def loss(weights):
        return torch.func.functional_call(net, weights, inputs).square().mean()

    return torch.func.grad(loss)(dict(net.named_parameters()))


def func_vmap_of_grad():
    net = _deep_mlp(24)

    def loss(weights, sample):
        return torch.func.functional_call(net, weights, sample).square().mean()

    per_sample = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
    return per_sample(dict(net.named_parameters()), torch.randn(16, 1024, 64))


def double_backward():
    critic = nn.Sequential(
        *(part for _ in range(12) for part in (nn.Conv2d(16, 16, 3, padding=1), nn.Softplus()))
    )

    def penalised_loss():
        images = torch.randn(16, 16, 64, 64, requires_grad=True)
        score = critic(images).mean()
        (slope,) = torch.autograd.grad(score, images, create_graph=True)
        return score + 1e6 * slope.square().sum()

    return train(critic, penalised_loss)


def inference_mode():
    with torch.inference_mode():
        cache = [torch.randn(1024, 1024) for _ in range(48)]
        for _ in range(2):
            for index, keys in enumerate(cache):
                keys[index].copy_(cache[index - 1].mean(0))
    return cache


def sparse_tensors():
    """Their indices and values are storages that no operator's signature mentions."""
    graphs = [
        torch.sparse_coo_tensor(
            torch.randint(4096, (2, 200_000)),
            torch.randn(200_000) / 7,
            (4096, 4096),
            check_invariants=True,
        ).coalesce()
        for _ in range(48)
    ]
    graphs[::2] = [graph.to_sparse_csr() for graph in graphs[::2]]
    x = features = torch.randn(4096, 16, requires_grad=True)
    for graph in graphs:
        x = torch.sparse.mm(graph, x).tanh()
    x.sum().backward()
    return x, features.grad, graphs[1].indices(), graphs[0].values()
