"""Trains a style-based GAN whose resolution doubles as it goes.

Each phase asks for larger blocks than the last one cached, and the R1 penalty needs a
double backward, which is where hand-placed checkpoints usually give up.
"""

import argparse
from itertools import pairwise

import torch
import torch.nn.functional as F
from measure import Meter
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cpu")
parser.add_argument("--batch", type=int, default=16)
parser.add_argument("--phases", type=int, default=5, help="8x8, 16x16, ...")
parser.add_argument("--steps-per-phase", type=int, default=2)
args = parser.parse_args()

STYLE = 128
WIDTHS = [128, 128, 128, 64, 48, 32, 16, 16]


class StyledBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
        self.styles = nn.ModuleList(nn.Linear(STYLE, 2 * outputs) for _ in range(2))
        self.noise = nn.Parameter(torch.full((1, outputs, 1, 1), 0.1))

    def forward(self, x: torch.Tensor, style: torch.Tensor) -> torch.Tensor:
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=False)
        for conv, affine in zip(self.convs, self.styles, strict=True):
            x = F.leaky_relu(conv(x) + self.noise * torch.randn_like(x[:, :1]), 0.2)
            scale, shift = affine(style)[:, :, None, None].chunk(2, 1)
            x = F.instance_norm(x) * (1 + scale) + shift
        return x


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mapping = nn.Sequential(
            nn.Linear(STYLE, STYLE), nn.LeakyReLU(0.2), nn.Linear(STYLE, STYLE)
        )
        self.start = nn.Parameter(torch.randn(1, WIDTHS[0], 4, 4))
        self.blocks = nn.ModuleList(StyledBlock(a, b) for a, b in pairwise(WIDTHS))
        self.to_rgb = nn.ModuleList(nn.Conv2d(n, 3, 1) for n in WIDTHS[1:])

    def forward(self, z: torch.Tensor, phase: int) -> torch.Tensor:
        style = self.mapping(z)
        x = self.start.expand(len(z), -1, -1, -1)
        for block in self.blocks[: phase + 1]:
            x = block(x, style)
        return self.to_rgb[phase](x)


class Critic(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_rgb = nn.ModuleList(nn.Conv2d(3, n, 1) for n in WIDTHS[1:])
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(b, b, 3, padding=1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(b, a, 3, padding=1),
                nn.LeakyReLU(0.2),
                nn.AvgPool2d(2),
            )
            for a, b in pairwise(WIDTHS)
        )
        self.score = nn.Linear(WIDTHS[0] * 16, 1)

    def forward(self, images: torch.Tensor, phase: int) -> torch.Tensor:
        x = self.from_rgb[phase](images)
        for block in reversed(self.blocks[: phase + 1]):
            x = block(x)
        return self.score(x.flatten(1))


meter = Meter(args.device)
generator, critic = Generator().to(args.device), Critic().to(args.device)
generator_optimizer = torch.optim.Adam(generator.parameters(), 1e-3, betas=(0.0, 0.99))
critic_optimizer = torch.optim.Adam(critic.parameters(), 1e-3, betas=(0.0, 0.99))


def step(index: int) -> torch.Tensor:
    phase = index // args.steps_per_phase
    side = 8 << phase
    real = torch.randn(args.batch, 3, side, side, device=args.device, requires_grad=True)
    fake = generator(torch.randn(args.batch, STYLE, device=args.device), phase)

    real_score = critic(real, phase)
    (slope,) = torch.autograd.grad(real_score.sum(), real, create_graph=True)
    critic_loss = F.softplus(-real_score).mean() + F.softplus(critic(fake.detach(), phase)).mean()
    critic_optimizer.zero_grad()
    (critic_loss + 5 * slope.square().sum((1, 2, 3)).mean()).backward()
    critic_optimizer.step()

    generator_loss = F.softplus(-critic(fake, phase)).mean()
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
    return generator_loss


meter.run(
    args.phases * args.steps_per_phase,
    step,
    lambda: [*generator.parameters(), *critic.parameters()],
)
