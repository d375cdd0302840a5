"""A residual net with batch norm, whose 4 MiB activations add up to four budgets."""

import torch
import torch.nn.functional as F
from support import train
from torch import nn


class Residual(nn.Sequential):
    def __init__(self, width):
        super().__init__(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, x):
        return F.relu(super().forward(x) + x)


def _train_conv_net(memory_format):
    net = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        *(Residual(16) for _ in range(16)),
        nn.MaxPool2d(8),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, 10),
    ).to(memory_format=memory_format)

    def loss():
        images = torch.randn(16, 3, 64, 64).to(memory_format=memory_format)
        return F.cross_entropy(net(images), torch.randint(10, (16,)))

    return train(net, loss)


def conv_net():
    return _train_conv_net(torch.contiguous_format)


def channels_last():
    return _train_conv_net(torch.channels_last)
