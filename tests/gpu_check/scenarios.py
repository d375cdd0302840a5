"""The scenarios that ask nothing of the simulator, under a budget of 64 MiB."""

import ast
import importlib.util
import json
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .results import FAILED, PASSED, SKIPPED
from .run import ELBOWROOM, PROGRAMS, ROOT, Run

Record = dict[str, Any]

_COMMON = ROOT / "tests/torch_programs/programs"
_FOR_GPUS = ROOT / "tests/cuda_programs/programs"
_UNDER_BUDGET = (*ELBOWROOM, "run", "--budget", "64MiB")
_BATCH_S = 75


def names_in(program: str) -> list[str]:
    paths = (folder / f"{program}.py" for folder in (PROGRAMS, _FOR_GPUS))
    tree = ast.parse(next(path for path in paths if path.exists()).read_text())
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [f"{program}.{name}" for name in functions if not name.startswith("_")]


def self_asserting(run: Run, names: Sequence[str]) -> None:
    for record in _records(run, names, [*_UNDER_BUDGET]):
        if "error" in record:
            _add_error(run, record)
        else:
            run.results.add(record["name"], PASSED, **record["facts"])


def with_cupy(run: Run) -> None:
    if importlib.util.find_spec("cupy") is None:
        run.results.add("card_cupy", SKIPPED, "CuPy is not installed")
    else:
        self_asserting(run, names_in("card_cupy"))


def against_stock(run: Run, names: Sequence[str]) -> None:
    wrapper = PROGRAMS / "deterministic.py"
    with ThreadPoolExecutor(1) as pool:
        on_stock = pool.submit(list, _records(run, names, [sys.executable, wrapper], is_stock=True))
        ours = list(_records(run, names, [*_UNDER_BUDGET, wrapper]))
    for record, stock in zip(ours, on_stock.result(), strict=True):
        if "error" in stock:
            _add_error(run, stock, "on stock: ")
        elif "error" in record:
            _add_error(run, record)
        else:
            details = {key: record[key] for key in ("digest", "during")}
            verdict = judge(record, stock["digest"])
            run.results.add(record["name"], *verdict, stock_digest=stock["digest"], **details)


def judge(record: Record, stock_digest: str) -> tuple[str, str]:
    during = record["during"]
    if record["digest"] != stock_digest:
        squeezed = during["smaller_workspaces"]
        cause = f"; {squeezed} calls had to use a smaller workspace" if squeezed else ""
        return FAILED, f"the bits differ from stock's{cause}"
    if not during["restored_bytes"]:
        return FAILED, "nothing was spilled and restored, so it shows nothing"
    return PASSED, f"same bits; {during['restored_bytes'] >> 20} MiB restored"


def _add_error(run: Run, record: Record, prefix: str = "") -> None:
    lines = record["error"].strip().splitlines()
    # A traceback's frames are indented, and its message may have several lines.
    message = next((line for line in lines[1:] if not line.startswith(" ")), lines[0])
    output = record.get("output", record["error"])
    run.results.add(record["name"], FAILED, prefix + message[:160], output=output)


def _records(
    run: Run, names: Sequence[str], launcher: Sequence[object], is_stock: bool = False
) -> Iterator[Record]:
    """One for each name. After a crash or a ruined context, a new process takes up the rest."""
    variables = {
        "PYTHONPATH": run.search_path(_COMMON, _FOR_GPUS, PROGRAMS),
        "SCENARIO_ON_STOCK": str(int(is_stock)),
        "SCENARIO_FOLDER": str(run.work),
        # The default is 32 MiB for each thread and stream on Hopper, and counts against the budget.
        "CUBLAS_WORKSPACE_CONFIG": ":16:8",
        "OMP_WAIT_POLICY": "PASSIVE",
        "TRITON_CACHE_DIR": str(run.work / "cache/triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(run.work / "cache/inductor"),
    }
    pending, end = list(names), time.monotonic() + run.limit(_BATCH_S)
    while pending and (seconds := end - time.monotonic()) > 0:
        label = f"{pending[0]} {'stock' if is_stock else 'elbowroom'}"
        report = run.file(label, ".jsonl")
        report.write_text("")
        command = [*launcher, _COMMON / "run_scenarios.py", report, *pending]
        ended = run.start(label, command, **variables).finish(seconds)
        records = [json.loads(line) for line in report.read_text().split("\n")[:-1]]
        crash = {"error": ended.or_fault("no report").cause, "output": ended.tail}

        ruined = [at for at, each in enumerate(records) if "CUDA error" in each.get("error", "")]
        if ruined:
            records = records[: ruined[0] + 1]
        elif len(records) < len(pending):
            has_started = f"running {pending[0]}\n" in ended.output
            lost = pending[len(records) :][: 1 if has_started else None]
            records += [{"name": name, **crash} for name in lost]
        elif ended.fault:
            records[-1] |= crash | {"error": f"at exit: {ended.fault}"}
        yield from records
        pending = pending[len(records) :]
    yield from ({"name": name, "error": "not run: its batch is out of time"} for name in pending)
