"""On the simulated GPU, what fits costs no driver calls, and what does not fit finishes."""

import json
import sys
from pathlib import Path

import pytest
from torch_programs.harness import elbowroom_run

from .harness import GpuBatch, run

STEADY = [f"card_internals.steady_{name}" for name in ("conv_net", "transformer", "on_two_streams")]
GAN = Path(__file__).parents[2] / "benchmarks/workloads/progressive_gan.py"


@pytest.mark.parametrize("flags", [[], ["--budget", "256MiB"]])
def test_steady_steps_neither_map_nor_wait(flags):
    batch = GpuBatch(STEADY, flags, switches={"values": False})
    for name in STEADY:
        assert batch.ours[name].facts["calls"][2:] == [[0, 0]] * 4, name
    assert batch.ours[STEADY[0]].facts["calls"][0][0] > 0


def test_a_growing_gan_finishes_on_a_gpu_where_pytorchs_allocator_fails():
    gan = GAN, "--device", "cuda", "--phases", 7, "--batch", 8
    gpu = {"settings": "memory_mib=4096", "values": False, "cudnn": True}
    assert "torch.OutOfMemoryError" in run(sys.executable, *gan, **gpu).stderr
    ours = run(*elbowroom_run(*gan), **gpu)
    assert ours.returncode == 0, ours.stderr
    figures = json.loads(ours.stdout)
    assert figures["cuda_reserved_mib"] < 4096 < figures["cuda_allocated_mib"]
