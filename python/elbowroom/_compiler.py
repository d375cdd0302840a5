"""Finds the user's C++ compiler and runs it."""

import os
import shlex
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TextIO

from elbowroom._messages import SetupError

_USUAL_NAMES = ("c++", "g++", "clang++")
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @classmethod
    def find(cls) -> "Compiler":
        """Takes CXX, which may carry a launcher and flags, or else the first usual name."""
        chosen = os.environ.get("CXX", "").strip()
        if not chosen:
            if path := next(filter(None, map(shutil.which, _USUAL_NAMES)), None):
                return cls((path,))
            raise SetupError(
                "no C++ compiler was found, and the PyTorch adapter must be built once; "
                "install g++ or clang++, or set CXX"
            )
        try:
            name, *flags = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError as error:
            raise SetupError(f"CXX does not name a C++ compiler: {error}") from None
        if path := shutil.which(name):
            return cls((path, *flags))
        raise SetupError(f"the C++ compiler {name!r}, named by CXX, was not found")

    def identity(self) -> list[str]:
        """Tells compilers apart by their files, so that a cache hit starts no process."""
        parts = []
        for word in self.command:
            if path := shutil.which(word):
                status = os.stat(path)
                parts.append(f"{os.path.realpath(path)} {status.st_size} {int(status.st_mtime)}")
            else:
                parts.append(word)
        return parts

    def run(
        self,
        jobs: Sequence[Sequence[str]],
        *,
        at_once: int,
        log: TextIO,
        on_progress: Callable[[int], None],
    ) -> None:
        """Runs each list of arguments, and raises CalledProcessError at the first that fails."""
        waiting = deque([*self.command, *arguments] for arguments in jobs)
        running: list[subprocess.Popen[bytes]] = []
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    running.append(_start(waiting.popleft(), log))
                time.sleep(_POLL_SECONDS)
                for process in [p for p in running if p.poll() is not None]:
                    running.remove(process)
                    if process.returncode:
                        raise subprocess.CalledProcessError(process.returncode, process.args)
                on_progress(len(jobs) - len(waiting) - len(running))
        finally:
            for process in running:
                process.terminate()
                process.wait()


def _start(command: list[str], log: TextIO) -> subprocess.Popen[bytes]:
    print(shlex.join(command), file=log, flush=True)
    try:
        # Standard input belongs to the user's program.
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    except OSError as error:
        raise SetupError(f"cannot run the C++ compiler {command[0]}: {error.strerror}") from None
