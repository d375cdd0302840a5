"""Long work shows a bar on a terminal, and stops at Ctrl-C."""

import io
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest

from elbowroom._progress import ProgressBar

from .support import PATIENCE, command, event, frees, save, snapshot


@pytest.mark.parametrize(
    ("is_terminal", "seconds", "is_drawn"), [(True, 1, True), (True, 0.1, False), (False, 1, False)]
)
def test_the_bar_is_only_for_long_work_on_a_terminal(monkeypatch, is_terminal, seconds, is_drawn):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    with ProgressBar("working") as bar:
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        bar.update(0.5)
        bar.update(0.5)
    line = "elbowroom: working [############            ]  50%"
    assert screen.getvalue() == (f"\r{line}\r{' ' * len(line)}\r" if is_drawn else "")


def test_ctrl_c_stops_a_replay(tmp_path):
    minutes_of_work = [event("alloc", size=1 << 38), *frees(size=1 << 38)] * 30_000
    file = save(tmp_path, snapshot([], minutes_of_work))
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        command(file),
        stderr=terminal,
        # A background job's children start with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        shown = b""
        while b"replaying" not in shown:
            assert select.select([screen], [], [], PATIENCE)[0]
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    finally:
        process.kill()
        os.close(screen)
        os.close(terminal)
