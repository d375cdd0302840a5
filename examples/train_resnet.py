"""Trains ResNet-50 on random images: an ordinary PyTorch program that knows nothing of elbowroom.

Its last line gives its peak memory and a digest of every loss, weight and buffer.
"""

import argparse
import hashlib
import resource

import torch
import torchvision


def peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=2)
    args = parser.parse_args()
    after_imports = peak_mib()

    torch.manual_seed(0)
    model = torchvision.models.resnet50()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    digest = hashlib.sha256()
    for step in range(1, args.steps + 1):
        images = torch.randn(args.batch, 3, 224, 224)
        labels = torch.randint(1000, (args.batch,))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        digest.update(loss.detach().numpy().tobytes())
        print(f"step {step}: loss {loss.item():.6f}", flush=True)

    for tensor in model.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    print(f"grew by {peak_mib() - after_imports} MiB, digest {digest.hexdigest()[:16]}")


if __name__ == "__main__":
    main()
