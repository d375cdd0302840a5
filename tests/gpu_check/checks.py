"""The steps that are one process each."""

import json
import re
import sys
from pathlib import Path

from . import build
from .process import Ended
from .results import FAILED, SKIPPED
from .run import ELBOWROOM, PROGRAMS, Run

_ADAPTER_S = 150
_BUILD_CUDA_ADAPTER = """
import torch
from elbowroom._adapter_cache import adapter_for
from elbowroom._torch_build import TorchBuild
adapter_for(TorchBuild.of(torch), cuda=True)
"""


def machine(run: Run) -> None:
    ended = run.call("machine", [sys.executable, PROGRAMS / "machine.py"], 60)
    facts = json.loads(ended.line_after("facts: ") or "{}")
    summary = "{gpu}, PyTorch {torch}".format(**facts) if facts else "PyTorch cannot use a GPU"
    run.results.add_process("machine", ended, summary, **facts)


def cuda_adapter(run: Run) -> None:
    """`doctor` would build it too, but only after the other half."""
    ended = run.call("CUDA adapter", [sys.executable, "-c", _BUILD_CUDA_ADAPTER], _ADAPTER_S)
    run.results.add_process("CUDA adapter", _with_compiler_log(ended))


def _with_compiler_log(ended: Ended) -> Ended:
    logs = re.findall(r"; see (.+\.log)$", ended.output, re.MULTILINE)
    text = "".join(Path(log).read_text(errors="replace") for log in logs[-1:])
    return Ended(ended.fault, ended.output + text)


def doctor(run: Run) -> None:
    """It exits with 0 even if the GPU fails its self-test, since the CPU can still be served."""
    ended = _with_compiler_log(run.call("doctor", [*ELBOWROOM, "doctor"], _ADAPTER_S))
    finding = ended.line_after("cuda:0") or "no GPU was tested"
    if ended.fault or re.search(r"self-test \(.*\) passed", finding):
        run.results.add_process("doctor", ended, finding, report=ended.tail.splitlines())
    else:
        run.results.add("doctor", FAILED, finding, output=ended.tail)


def conformance(run: Run, is_configured: bool) -> None:
    if not is_configured and (ended := build.configure(run, has_module=False)).fault:
        run.results.add_process("conformance", ended)
        return
    if not build.has_googletest(run):
        reason = "no GoogleTest here: run `make gpu-kit` elsewhere, and carry build/gpu-kit"
        run.results.add("conformance", SKIPPED, reason)
        return
    ended = build.compile_target(run, "conformance")
    if not ended.fault:
        ended = run.call("conformance", [build.conformance_suite(run), "--gtest_color=no"], 60)
    found = re.findall(r"^\[ +(OK|FAILED|SKIPPED) +\] ([\w/.]+).* \(\d+ ms\)$", ended.output, re.M)
    tests = {name.partition(".")[2]: verdict for verdict, name in found}
    passed = [name for name, verdict in tests.items() if verdict == "OK"]
    summary = f"{len(passed)} passed, {sum('/cuda' in name for name in passed)} of them on the GPU"
    run.results.add_process("conformance", ended, summary, tests=tests)
