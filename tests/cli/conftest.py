import tempfile
from pathlib import Path

import pytest

from .shell import Shell


@pytest.fixture
def shell():
    # Spill files land here, and pytest's own folder is under /tmp, which is often a tmpfs.
    with tempfile.TemporaryDirectory(prefix="elbowroom-test-", dir="/var/tmp") as folder:
        yield Shell(Path(folder).resolve())
