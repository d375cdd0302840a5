"""A pointer that has left PyTorch works as on stock: in system calls, and on any thread."""

import pytest

from .harness import MIB, Batch, scenarios_of

CALLS = Batch(scenarios_of("system_calls"), recomputes=True)
BORROWED = Batch(scenarios_of("borrowed_memory"))


@pytest.mark.parametrize("name", CALLS.names)
def test_system_calls_get_stocks_bytes(name):
    CALLS.check_same_bits(name)


def test_small_tensors_whose_addresses_leave_share_pages():
    assert CALLS.ours["system_calls.many_addresses_leave"].facts["file_growth"] <= 64 * MIB


@pytest.mark.parametrize("name", BORROWED.names)
def test_borrowed_memory_behaves_as_on_stock(name):
    facts = BORROWED.check_same_bits(name).facts
    if "rewritten" in name:
        assert facts["adopted"] > BORROWED.budget
