"""Models whose live peak is over twice a budget of 64 MiB."""

import copy
import functools
import io

import torch
import torch.nn.functional as F
from convolutions import Residual
from on_gpu import DEVICE
from support import note, train
from torch import nn


def _noting_live_peak(scenario):
    @functools.wraps(scenario)
    def measured():
        if DEVICE == "cpu":
            return scenario()
        torch.cuda.reset_peak_memory_stats()
        result = scenario()
        note(live_peak=torch.cuda.max_memory_allocated())
        return result

    return measured


@_noting_live_peak
def conv_net():
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        *(Residual(16) for _ in range(12)),
        nn.MaxPool2d(8),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, 10),
    ).to(DEVICE)

    def loss():
        images = torch.randn(16, 3, 64, 64).to(DEVICE)
        return F.cross_entropy(net(images), torch.randint(10, (16,)).to(DEVICE))

    return train(net, loss, steps=3)


@_noting_live_peak
def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.1, batch_first=True)
    net = nn.Sequential(
        nn.Embedding(512, 128), nn.TransformerEncoder(layer, 4), nn.Linear(128, 512)
    ).to(DEVICE)
    lengths = iter([128, 117, 123])

    def loss():
        tokens = torch.randint(512, (16, next(lengths))).to(DEVICE)
        return F.cross_entropy(net(tokens).flatten(0, 1), tokens.roll(1, 1).flatten())

    return train(net, loss, steps=3)


@_noting_live_peak
def double_backward():
    critic = nn.Sequential(
        *(part for _ in range(8) for part in (nn.Conv2d(16, 16, 3, padding=1), nn.Softplus()))
    ).to(DEVICE)

    def penalised_loss():
        images = torch.randn(16, 16, 64, 64).to(DEVICE).requires_grad_()
        score = critic(images).mean()
        (slope,) = torch.autograd.grad(score, images, create_graph=True)
        return score + 1e6 * slope.square().sum()

    return train(critic, penalised_loss)


def _two_steps(**options):
    shapes = [(1024, 1024), (1024,), (512, 1024), ()] * 8
    parameters = [nn.Parameter(torch.rand(shape).to(DEVICE)) for shape in shapes]
    optimizer = torch.optim.AdamW(parameters, **options)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = torch.rand_like(parameter)
        nn.utils.clip_grad_norm_(parameters, 1e6, foreach=True)
        optimizer.step()
    return parameters, optimizer.state_dict()["state"]


@_noting_live_peak
def foreach_adamw():
    return _two_steps(foreach=True)


@_noting_live_peak
def fused_adamw():
    return _two_steps(fused=True)


@_noting_live_peak
def copies_and_checkpoints():
    """Storages are copied, saved and resized below the dispatcher."""
    tensors = [torch.rand(1 << 20).to(DEVICE) for _ in range(20)]
    copies = copy.deepcopy(tensors)
    file = io.BytesIO()
    torch.save(tensors, file)
    file.seek(0)
    for tensor in tensors[::2]:
        tensor.resize_(2 << 20)[1 << 20 :] = 1
    for tensor in copies[::2]:
        tensor.untyped_storage().resize_(6 << 20)
    return tensors, copies, torch.load(file)
