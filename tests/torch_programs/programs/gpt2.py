"""Fine-tunes the published GPT-2 for a few steps, then samples from it."""

import torch
from support import note
from transformers import GPT2LMHeadModel


def fine_tune_and_sample():
    net = GPT2LMHeadModel.from_pretrained("openai-community/gpt2").train()
    optimizer = torch.optim.AdamW(net.parameters(), lr=5e-5)
    tokens = torch.randint(net.config.vocab_size, (2, 64))
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = net(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    prompt = tokens[:1, :8]
    sample = net.eval().generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=True,
        max_new_tokens=12,
        pad_token_id=net.config.eos_token_id,
    )
    note(losses=losses)
    return losses, sample, net.state_dict()
