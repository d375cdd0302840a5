"""List operators run in slices when their lists exceed the budget."""

import pytest

from .harness import Batch, scenarios_of

BATCH = Batch(scenarios_of("optimizers"))


@pytest.mark.parametrize("name", BATCH.names)
def test_same_bits(name):
    BATCH.check_spilled(name)


@pytest.mark.parametrize("name", ["optimizers.foreach_adamw", "optimizers.fused_adamw"])
def test_process_stays_near_the_budget(name):
    BATCH.check_growth(name)
