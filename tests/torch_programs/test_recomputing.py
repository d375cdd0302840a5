"""Dropped tensors come back with stock's bits. Every byte of each is hashed and compared."""

from functools import partial

import pytest

from .harness import MIB, Batch, needs_recomputing, scenarios_of

pytestmark = needs_recomputing

CHECKING = {"ELBOWROOM_CHECK_RECOMPUTE": "1"}
MODELS = [
    *scenarios_of("convolutions"),
    *(f"training.{name}" for name in ("autocast_bfloat16", "double_backward", "transformer")),
]

Recomputing = partial(Batch, environment=CHECKING, recomputes=True)
ALWAYS = Recomputing(
    scenarios_of("recipes"), 512 * MIB, environment={"ELBOWROOM_EVICT_ALWAYS": "recompute"}
)
ALONE = Recomputing(scenarios_of("without_spilling"), flags=["--no-spill"])
SLOW_DISK = Recomputing(MODELS, flags=["--spill-rate=400MB"])
BY_DEFAULT = Recomputing(
    [name for each in ("aliases", "threads", "forks", "optimizers") for name in scenarios_of(each)]
)
SPILLING_ONLY = Batch(["training.transformer"])


@pytest.mark.parametrize("name", BY_DEFAULT.names)
def test_what_works_with_spilling_works_with_both(name):
    BY_DEFAULT.check_same_bits(name)


def test_both_were_at_work():
    """Which tensors are dropped depends on timing, so this looks at the sum, which is gigabytes."""
    BY_DEFAULT.check_clean_exit()
    assert BY_DEFAULT.ours.final_stats["recomputed_bytes"] > 0
    assert BY_DEFAULT.ours.final_stats["spilled_bytes"] > 0


@pytest.mark.parametrize(
    ("batch", "name"),
    [
        pytest.param(batch, name, id=name)
        for batch in (ALWAYS, ALONE, SLOW_DISK)
        for name in batch.names
    ],
)
def test_same_bits(batch, name):
    assert batch.check_same_bits(name).during["recomputed_bytes"] > 0, "nothing was recomputed"


def test_without_spilling_nothing_is_written():
    ALONE.check_growth("without_spilling.residual_net")
    ALONE.check_clean_exit()
    assert ALONE.ours.final_stats["spilled_bytes"] == 0
    assert ALONE.ours.stderr.count("is full; recomputing") == 1
    assert "; recomputed " in ALONE.ours.stderr


@pytest.mark.parametrize(
    "name", ["without_spilling.a_deep_chain", "without_spilling.a_deep_chain_in_place"]
)
def test_a_deep_chain_is_replayed_once(name):
    recomputed = ALONE.ours[name].during["recomputed_bytes"]
    assert 1 <= recomputed / (100_000 * 9000 * 4) < 1.1


def test_recipes_take_bounded_memory():
    assert ALONE.ours["without_spilling.a_chain_without_end"].facts["growth"] < 160 * MIB


def test_running_out_is_an_error_that_loses_nothing():
    facts = ALONE.ours["without_spilling.too_much_that_cannot_be_recomputed"].facts
    assert "all that cannot be recomputed" in facts["message"]
    assert facts["dropped"] >= 32 * MIB


def test_a_freed_source_is_kept_only_while_it_is_needed():
    facts = ALWAYS.ours["recipes.a_source_is_freed"].facts
    assert (facts["while_dropped"] // MIB, facts["afterwards"] // MIB) == (8, 4)
    assert ALWAYS.ours["recipes.a_large_source_is_not_kept_for_a_slice"].facts["kept"] < MIB


def test_saving_weights_does_not_end_recomputation():
    assert ALWAYS.ours["recipes.saving_weights_does_not_end_recomputation"].facts["was_dropped"]


@pytest.mark.parametrize("use", ["sum", "data_ptr", "numpy"])
def test_other_bytes_are_an_error_that_names_the_way_out(use):
    message = ALWAYS.ours["recipes.a_hidden_write_is_an_error"].facts[use]
    assert "a result of sin" in message
    assert "--no-recompute" in message


def test_recomputing_saves_writes_to_a_slow_disk():
    name = "training.transformer"
    spilling = SPILLING_ONLY.check_spilled(name).during
    assert spilling["recomputed_bytes"] == 0
    assert SLOW_DISK.ours[name].during["spilled_bytes"] < spilling["spilled_bytes"]
