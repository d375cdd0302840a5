import json
import re
from pathlib import Path

import pytest
from cli.shell import MIB, assert_refused, output
from explaining.support import explain

PROGRAM = Path(__file__).with_name("programs") / "arrays.py"
EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS = [
    "many_arrays",
    "one_array_above_the_budget",
    "zeros_on_used_pages",
    "resized",
    "files_in_threads",
    "forked",
    "small_arrays",
    "grown_from_small",
    "direct_reads",
    "received",
    "shuffled_and_transposed",
]


def run(shell, source, *flags, **variables):
    return shell.run(*flags, shell.write("job.py", source), **variables)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_spills_and_has_the_same_bits(shell, job):
    result = shell.run("--budget", "128MiB", "--stats", "stats.json", PROGRAM, job)
    (digest, growth), stats = output(result).split(), shell.stats()
    stock_digest, stock_growth = output(shell.python(PROGRAM, job)).split()
    assert digest == stock_digest
    assert stats["peak_reserved_bytes"] <= 128 * MIB < 380 * MIB < stats["peak_live_bytes"]
    assert "of arrays" in result.stderr
    assert "leak" not in result.stderr
    # How far faulted-in pages overshoot depends on how busy the machine is.
    assert int(growth) < int(stock_growth)


def test_arrays_spill_with_every_fallback(shell):
    features = "huge_pages,page_moves,pageout,pagemap,direct_io,overcommit"
    result = shell.run("--budget", "128MiB", PROGRAM, "forked", ELBOWROOM_DISABLE=features)
    assert output(result).split()[0] == output(shell.python(PROGRAM, "forked")).split()[0]


def test_arrays_are_explained_by_line_and_holder(shell):
    source = """\
        import numpy as np
        columns = [np.ones(1 << 20) for _ in range(12)]
        halves = np.split(np.zeros(1 << 22), 2)
        """
    output(run(shell, source, "--trace", "run.trace"))
    found = explain(shell)
    assert found["findings"] == found["advice"] == []
    assert [(p["line"], p["bytes"], p["holder"]) for p in found["devices"][0]["parts"]] == [
        (2, 96 * MIB, "columns[…]"),
        (3, 32 * MIB, "halves[…]"),
    ]


def test_what_cannot_fit_is_a_memory_error_after_a_collection(shell):
    source = """\
        import gc, numpy as np
        gc.disable()
        for _ in range(10):
            cycle = [np.ones(3 << 20)]
            cycle.append(cycle)
        for size in (1 << 24, 1 << 59):
            try:
                np.zeros(size)
            except MemoryError:
                print("refused")
        print(cycle[0].sum())
        """
    result = run(shell, source, "--budget", "64MiB", "--no-spill")
    assert output(result).split() == ["refused", "refused", "3145728.0"]
    assert "an array at job.py:8 needs" in result.stderr
    assert "the budget is 64 MiB" in result.stderr


def test_an_array_larger_than_the_spill_limit_is_refused(shell):
    flags = "--budget", "32MiB", "--spill-limit", "64MiB"
    result = run(shell, "import numpy; numpy.ones(1 << 24)", *flags)
    assert "MemoryError" in result.stderr
    assert "the budget is 32 MiB" in result.stderr


def test_arrays_that_fill_the_spill_file_still_leave_memory(shell):
    source = """\
        import time, numpy as np
        arrays = [np.zeros((128 << 20) - 64, np.uint8) for _ in range(2)]
        for array in arrays:
            array.fill(3)
        while int(open("/proc/self/statm").read().split()[1]) > (128 << 20) // 4096:
            time.sleep(0.05)
        print([int(array.min()) for array in arrays])
        """
    assert output(run(shell, source, "--budget", "64MiB", "--spill-limit", "256MiB")) == "[3, 3]"


def test_a_spilled_array_can_be_filled_from_a_file_again_and_again(shell):
    source = """\
        import numpy as np
        others = [np.ones(1 << 20) for _ in range(10)]
        buffer = np.arange(36 << 17)
        buffer.tofile("data")
        with open("data", "rb", buffering=0) as file:
            sizes = {file.seek(0) + file.readinto(buffer) for _ in range(150)}
        print(sizes, (np.fromfile("data", int) == buffer).all(), buffer[-1])
        """
    printed = output(run(shell, source, "--budget", "64MiB"))
    assert printed == f"{{{36 * MIB}}} True {(36 << 17) - 1}"


def test_arrays_from_before_enable_keep_working_and_large_zeros_stay_lazy(shell):
    source = """\
        import numpy as np, elbowroom
        early = np.arange(1 << 20)
        elbowroom.enable("1GiB")
        early.resize(1 << 21, refcheck=False)
        zeros = np.zeros(1 << 26)
        print(early.sum(), elbowroom.stats()["live_bytes"], zeros.ctypes.data % 64)
        del early
        print(int(open("/proc/self/statm").read().split()[1]) < 50_000)
        """
    printed = output(shell.python(shell.write("job.py", source))).split()
    assert printed == [str(sum(range(MIB))), str(528 * MIB), "16", "True"]


def test_beside_pytorch_an_array_with_no_room_is_refused_too(shell):
    source = "import numpy as np, torch; np.ones(1 << 24)"
    result = run(shell, source, "--budget", "32MiB", "--no-spill")
    assert "MemoryError" in result.stderr
    assert "the budget is 32 MiB" in result.stderr


def test_a_limit_on_addresses_may_come_at_any_time(shell):
    source = """\
        import resource, threading, numpy as np
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, resource.RLIM_INFINITY))
        text, arrays = bytes(1 << 24), [np.ones(1 << 21) for _ in range(8)]
        thread = threading.Thread(target=print, args=(len(text), sum(map(np.sum, arrays))))
        thread.start()
        """
    printed = output(run(shell, source, "--budget", "64MiB", OPENBLAS_NUM_THREADS=1))
    assert printed == f"{1 << 24} {float(1 << 24)}"


def test_thrashing_is_named_once_with_its_line_and_a_budget_that_would_do(shell):
    source = """\
        import os, sys, time, numpy as np, elbowroom
        os.dup2(os.open("notices", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        table = np.ones((1 << 12, 1 << 13))
        rows, deadline = np.random.default_rng(0).permutation(1 << 12), time.time() + 120
        while time.time() < deadline and "thrashing" not in open("notices").read():
            table[rows, 5] += 1
            if sys.argv[1:]:
                break
        print(elbowroom.stats()["stalled_ns"] > 0, elbowroom.stats()["spilled_bytes"] > 0)
        """
    assert output(run(shell, source, "--budget", "32MiB")) == "True True"
    notices = (shell.folder / "notices").read_text()
    (budget,) = re.findall(r"thrashing at .*job.py:[356]: .* --budget (\d+MiB) would", notices)
    assert output(shell.run("--budget", budget, "job.py", "once")).endswith("False")


def test_a_variable_leaves_numpy_alone(shell):
    source = "import numpy; numpy.ones(1 << 24)"
    output(run(shell, source, "--budget", "32MiB", "--no-spill", ELBOWROOM_NUMPY="off"))
    assert_refused(run(shell, source, ELBOWROOM_NUMPY="maybe"), "ELBOWROOM_NUMPY", "maybe")


def test_arrays_and_tensors_share_one_budget(shell):
    source = """\
        import numpy as np, torch
        torch.manual_seed(0)
        data = np.random.default_rng(0).random((20_000, 1024), np.float32)
        tensors = [torch.rand(1024, 1024) for _ in range(20)]
        total = torch.from_numpy(data).sum()
        for index, tensor in enumerate(tensors):
            batch = data[index::20] * 2
            product = torch.from_numpy(batch) @ tensor
            batch += 1
            total += product.sum() + torch.from_numpy(batch).sum()
        print(total.item().hex())
        """
    result = run(shell, source, "--budget", "64MiB", "--recompute", "--stats", "stats.json")
    assert output(result) == output(shell.python("job.py"))
    stats = shell.stats()
    assert stats["peak_reserved_bytes"] <= 64 * MIB < 158 * MIB < stats["peak_live_bytes"]


def test_pytensor_peaks_at_its_largest_size_and_trim_gives_that_back(shell):
    flags = f"base_compiledir={shell.folder}"
    rows = json.loads(output(shell.python(EXAMPLES / "cholesky.py", PYTENSOR_FLAGS=flags)))
    assert rows["peak after 4785"] >= 2 * 4785**2 * 8
    assert rows["peak after 1234"] <= rows["peak after 4785"] + 4 * MIB
    assert rows["held after trim"] <= 4 * MIB
