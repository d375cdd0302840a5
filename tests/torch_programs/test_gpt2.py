"""A published model, by the usual way in, fine-tuned and sampled in half of stock's peak."""

import pytest

from .harness import MIB, Batch, run_on_stock

NAME = "gpt2.fine_tune_and_sample"

# The half has to cover what lies outside the arena too: kernel code, MKL's buffers, late imports.
OUTSIDE_ARENA = 192 * MIB


@pytest.fixture
def downloaded():
    hub = pytest.importorskip("huggingface_hub")
    try:
        for file in ("config.json", "generation_config.json", "model.safetensors"):
            hub.hf_hub_download("openai-community/gpt2", file)
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")


@pytest.mark.usefixtures("downloaded")
def test_fits_in_half_of_stocks_peak():
    stock = run_on_stock([NAME])[NAME]
    if stock.growth_bytes is None:
        pytest.skip("this kernel cannot reset VmHWM")
    half = stock.growth_bytes // 2
    budget = (half - OUTSIDE_ARENA) // MIB * MIB

    ours = Batch([NAME], budget).ours[NAME]

    assert ours.facts["losses"] == stock.facts["losses"]
    assert ours.digest == stock.digest
    assert ours.during["spilled_bytes"] > 0
    assert ours.stats["peak_reserved_bytes"] <= budget
    assert ours.growth_bytes <= half
