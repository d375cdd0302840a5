"""Pointers held outside PyTorch stay valid across operators and evictions."""

import pytest

from .harness import MIB, Batch, scenarios_of

# With NumPy left alone, its arrays are another allocator's memory.
BATCH = Batch(scenarios_of("aliases"), environment={"ELBOWROOM_NUMPY": "off"})
WITH_ARRAYS = Batch([name for name in BATCH.names if "numpy" in name or "array" in name])


@pytest.mark.parametrize("name", BATCH.names)
def test_same_bits(name):
    BATCH.check_spilled(name)


@pytest.mark.parametrize("name", WITH_ARRAYS.names)
def test_same_bits_with_arrays_in_the_arena(name):
    WITH_ARRAYS.check_spilled(name)


def test_addresses_never_change():
    assert BATCH.ours["aliases.addresses_never_change"].facts == {"moved": 0, "misaligned": 0}


@pytest.mark.parametrize(
    "name", ["aliases.from_numpy", "aliases.array_outlives_its_tensor", "aliases.shared_memory"]
)
def test_memory_that_has_another_owner_is_never_adopted(name):
    assert BATCH.ours[name].facts["adopted"] == 0


def test_undeclared_reads_are_counted_and_trimmed():
    outcome = BATCH.ours["aliases.undeclared_reads"]
    assert outcome.stats["peak_stray_bytes"] > 0
    assert outcome.facts["settled_growth"] <= BATCH.budget + 16 * MIB


def test_exits_cleanly():
    BATCH.check_clean_exit()
