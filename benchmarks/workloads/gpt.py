"""Trains a Hugging Face GPT-2 from random weights: dropout, AdamW, a new length each step."""

import argparse

import torch
from measure import Meter
from transformers import GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cpu")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--layers", type=int, default=8)
parser.add_argument("--width", type=int, default=384)
parser.add_argument("--length", type=int, default=384)
parser.add_argument("--checkpoint", action="store_true", help="the hand-edited peer")
args = parser.parse_args()

VOCABULARY = 8192
meter = Meter(args.device)
config = GPT2Config(
    n_layer=args.layers,
    n_embd=args.width,
    n_head=args.width // 64,
    vocab_size=VOCABULARY,
    bos_token_id=0,
    eos_token_id=0,
    use_cache=False,
)
net = GPT2LMHeadModel(config).to(args.device).train()
if args.checkpoint:
    net.gradient_checkpointing_enable()
optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4)


def step(index: int) -> torch.Tensor:
    length = args.length - (index * 7) % 16
    tokens = torch.randint(VOCABULARY, (args.batch, length), device=args.device)
    optimizer.zero_grad()
    loss = net(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    return loss


meter.run(args.steps, step, lambda: net.state_dict().values())
