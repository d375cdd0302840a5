"""Seeded samples of slow matrices. TEST_SEED picks them, and TEST_WHOLE=1 takes every case.

As a program, it runs the core's tests with one case of each parameterised test:

    python tests/sampling.py BUILD_FOLDER [CTEST_FLAG]...
"""

import json
import os
import random
import subprocess
import sys
from collections import defaultdict

SEED = os.environ.get("TEST_SEED") or "0"
WHOLE = os.environ.get("TEST_WHOLE") == "1"


def describe():
    return "matrices: whole" if WHOLE else f"matrices: sampled with SEED={SEED}"


def sample(matrix, cases, count):
    """Keeps the order. `matrix` names the draw, so that equal lists get different samples."""
    if WHOLE or count >= len(cases):
        return list(cases)
    chosen = random.Random(f"{SEED} {matrix}").sample(range(len(cases)), count)
    return [cases[index] for index in sorted(chosen)]


def one_case_of_each(names):
    """CTest's numbers for a sample of `names`, which are `Suite.Test` or `Each/Suite.Test/case`."""
    matrices = defaultdict(list)
    for number, name in enumerate(names, start=1):
        matrices["/".join(name.split("/")[:2])].append(number)
    return [number for matrix, cases in matrices.items() for number in sample(matrix, cases, 1)]


def main(folder, *flags):
    ctest = ["ctest", "--test-dir", folder]
    listing = subprocess.check_output([*ctest, "--show-only=json-v1"], text=True)
    tests = json.loads(listing[listing.index("{") :])["tests"]
    numbers = one_case_of_each([test["name"] for test in tests])
    print(describe(), flush=True)
    # The zeros are an empty range, which the single numbers follow.
    os.execvp("ctest", [*ctest, "-I", ",".join(map(str, [0, 0, 0, *numbers])), *flags])


if __name__ == "__main__":
    main(*sys.argv[1:])
