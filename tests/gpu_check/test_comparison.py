"""The verdicts that a healthy rehearsal never reaches."""

import pytest

from .comparison import EXPANDABLE, HALF, NO_BUDGET, STOCK, judge

ON_STOCK = {
    "peak_mib": 1000,
    "torch_reserved_mib": 900,
    "stats": None,
    "not_deterministic": "",
    "digest": "a",
    "steps": 4,
    "step_s": [9, 9, 1, 1],
    "results": [1, 2, 3, 4],
}
OURS = ON_STOCK | {"peak_mib": 600, "stats": {"spilled_bytes": 1}}
TOO_LARGE = "CUDA out of memory. neg needs 600 MiB at once, and the budget of cuda:0 is 500 MiB."


@pytest.mark.parametrize(
    ("variant", "changes", "status", "words"),
    [
        (HALF, {}, "passed", "1.000x, same bits"),
        (HALF, {"step_s": [1, 1, 1.2, 1.2]}, "passed", "1.200x MISSES 1.15x"),
        (NO_BUDGET, {"step_s": [1, 1, 1.02, 1.02]}, "passed", "MISSES 1.01x"),
        (HALF, {"digest": "b"}, "failed", "bits differ"),
        (HALF, {"peak_mib": 700}, "failed", "100 MiB over the budget"),
        (NO_BUDGET, {"stats": None}, "failed", "did not serve the GPU"),
        (HALF, {"step_s": [1, 1, 5], "results": [1, 2, 3]}, "failed", "same bits, out of time"),
        (HALF, {"out_of_memory": TOO_LARGE}, "cannot fit", "neg needs 600 MiB"),
        (HALF, {"out_of_memory": "the system refused"}, "failed", "refused"),
        (NO_BUDGET, {"out_of_memory": TOO_LARGE}, "failed", "neg needs"),
    ],
)
def test_verdicts(variant, changes, status, words):
    found, summary, _ = judge(variant, OURS | changes, {STOCK: ON_STOCK}, simulated=False)
    assert found == status
    assert words in summary


@pytest.mark.parametrize(
    "earlier",
    [
        {STOCK: ON_STOCK | {"not_deterministic": "put_"}},
        {STOCK: ON_STOCK, EXPANDABLE: ON_STOCK | {"digest": "c"}},
    ],
)
def test_other_bits_are_no_failure_where_stock_is_not_deterministic(earlier):
    status, _, findings = judge(HALF, OURS | {"digest": "b"}, earlier, simulated=False)
    assert status == "passed"
    assert findings["stock_is_not_deterministic"]
