"""End-to-end tests: real PyTorch programs, run on stock and under elbowroom, then compared."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.harness")
