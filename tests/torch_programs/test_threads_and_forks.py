"""Other threads share the budget, and forked children keep the bytes that they started with."""

import pytest

from .harness import MIB, Batch, scenarios_of

BATCH = Batch(scenarios_of("threads") + scenarios_of("forks"))


@pytest.mark.parametrize("name", BATCH.names)
def test_same_bits(name):
    BATCH.check_spilled(name)


def test_waiting_threads_stay_near_the_budget():
    BATCH.check_growth("threads.room_for_one_operator")


@pytest.mark.parametrize("name", [name for name in BATCH.names if "stores_racing" in name])
def test_no_store_is_lost(name):
    assert BATCH.ours[name].facts["wrong_elements"] == 0


@pytest.mark.parametrize(
    "name", ["forks.dataset_spilled_then_changed", "forks.parent_and_child_keep_their_own_bytes"]
)
def test_child_sees_spilled_memory_as_it_was_at_the_fork(name):
    facts = BATCH.ours[name].facts
    assert facts["on_disk_at_fork"] >= 12 * MIB
    assert facts["child_saw_the_fork"]


def test_exits_cleanly():
    BATCH.check_clean_exit()
