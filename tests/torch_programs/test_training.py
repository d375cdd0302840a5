"""Models of many kinds give stock's bits in a fraction of the memory that they need."""

import pytest

from .harness import MIB, Batch, scenarios_of

MODELS = scenarios_of("convolutions") + scenarios_of("training")
RECURRENT = ["small_tensors.running_loss", "small_tensors.stacked_states"]
BATCH = Batch([*MODELS, *scenarios_of("small_tensors"), "profiled.profile_memory"])


@pytest.mark.parametrize("name", BATCH.names)
def test_same_bits(name):
    BATCH.check_spilled(name)


@pytest.mark.parametrize("name", MODELS + RECURRENT)
def test_process_stays_near_the_budget(name):
    BATCH.check_growth(name)


def test_profiler_sees_every_allocation_and_free():
    facts = BATCH.ours["profiled.profile_memory"].facts
    assert facts == {"allocated": 128 * MIB, "freed": 128 * MIB}


def test_spilling_is_reported_once():
    lines = BATCH.ours.stderr.splitlines()
    notices = [line for line in lines if line.startswith("elbowroom: ") and "spilling to" in line]
    assert len(notices) == 1


def test_stats_file_describes_the_run():
    BATCH.check_clean_exit()
    stats = BATCH.ours.final_stats
    assert stats["budget_bytes"] == BATCH.budget
    assert 0 < stats["peak_in_use_bytes"] <= stats["peak_reserved_bytes"] <= BATCH.budget
    assert stats["peak_live_bytes"] > 3 * BATCH.budget
    assert stats["spilled_bytes"] >= stats["peak_live_bytes"] - BATCH.budget
    assert stats["restored_bytes"] > 0
