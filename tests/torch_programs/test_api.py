"""`enable`, `budget` and `trim`, called by the program itself."""

import pytest

from .harness import MIB, Batch, scenarios_of

ENABLED = Batch(scenarios_of("enabled_late"), calls_enable=True)
MATRICES = "unbudgeted.matrices_of_four_sizes"
UNBUDGETED = Batch([MATRICES], budget=None)


@pytest.mark.parametrize("name", ENABLED.names)
def test_same_bits(name):
    ENABLED.check_same_bits(name)


def test_model_made_before_enable_comes_under_the_budget():
    outcome = ENABLED.check_spilled("enabled_late.model_made_before_enable")
    assert outcome.facts["adopted"] >= 0.9 * 128 * MIB


def test_budget_block_is_tighter_until_it_ends():
    facts = ENABLED.check_spilled("enabled_late.tighter_for_a_while").facts
    assert facts["most_held"] <= facts["inside"] == 24 * MIB
    assert facts["after"] == 64 * MIB


def test_budget_block_ends_with_an_error_too():
    facts = ENABLED.ours["enabled_late.budget_left_by_an_error"].facts
    assert "fitted" not in facts
    assert facts["after"] == 64 * MIB


def test_enable_again_changes_the_budget():
    facts = ENABLED.check_spilled("enabled_late.enabled_again").facts
    assert facts["held"] <= facts["budget"] == 32 * MIB


def test_exits_cleanly():
    ENABLED.check_clean_exit()


def test_trim_hands_back_what_matrices_of_four_sizes_took():
    outcome = UNBUDGETED.check_same_bits(MATRICES)
    assert outcome.stats["peak_reserved_bytes"] > 200 * MIB
    assert outcome.facts["cached"] == 0
    assert outcome.facts["kept"] <= 64 * MIB
