"""Old kernels and gVisor lack features that elbowroom prefers. The promises hold without them."""

import pytest
from sampling import sample

from .harness import MIB, Batch

FEATURES = ["huge_pages", "page_moves", "pageout", "pagemap", "direct_io", "overcommit"]
# The core's tests turn off each one alone. Here a sample is, and then all of them at once.
ALONE = sample("fallbacks", FEATURES, 2)
TRAINING = "convolutions.channels_last"
INSPECTED = "spill_file.as_the_kernel_sees_it"

# Between them they take every path: spill, restore, merge, clean drop, adoption and fork.
NAMES = [
    TRAINING,
    INSPECTED,
    "small_tensors.survivors_on_every_page",
    "aliases.numpy_alias",
    "aliases.system_calls_on_a_spilled_tensor",
    "aliases.from_numpy_at_an_odd_offset",
    "weights.changes_after_a_clean_restore",
    "threads.stores_racing_evictions",
    "forks.parent_and_child_keep_their_own_bytes",
]


@pytest.fixture(scope="module", params=[*ALONE, ",".join(FEATURES)], ids=[*ALONE, "all"])
def batch(request):
    return Batch(NAMES, environment={"ELBOWROOM_DISABLE": request.param, "ELBOWROOM_NUMPY": "off"})


@pytest.mark.parametrize("name", NAMES)
def test_same_bits(batch, name):
    batch.check_spilled(name)


def test_process_stays_near_the_budget(batch):
    batch.check_growth(TRAINING)


def test_spill_file_stays_out_of_the_page_cache(batch):
    assert batch.ours[INSPECTED].facts["cached_bytes"] <= 16 * MIB
