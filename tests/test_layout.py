"""The folders form a ladder: includes point only down it, and the core knows no framework."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LADDER = [
    "python",
    "adapters",
    "src/capi",
    "src/runtime",
    "src/host",
    "src/cuda",
    "src/analysis",
    "src/recompute",
    "src/core",
    "src/policy",
    "src/heap",
    "src/trace",
    "src/os",
    "src/base",
    "include",
]
FRAMEWORK = re.compile(r"(torch|ATen|c10|caffe2|nanobind|pybind11|numpy|python[\d.]*)/|Python\.h")
SYSTEM = re.compile(r"(sys|linux)/|(unistd|fcntl|dlfcn|pthread|signal|link|elf|malloc)\.h|csignal")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def rung(path):
    steps = (step for step, folder in enumerate(LADDER) if path.is_relative_to(folder))
    return next(steps, None)


def resolve(root, source, name):
    """The project's file that an include names, or None for a system header."""
    for folder in (source.parent, "src", "include", "adapters", "."):
        candidate = (root / folder / name).resolve()
        if candidate.is_file() and candidate.is_relative_to(root):
            return candidate.relative_to(root)
    return None


def sources(root):
    for top in ("python", "adapters", "src", "include"):
        for path in sorted((root / top).rglob("*")):
            if path.suffix in (".c", ".cpp", ".cu", ".h", ".hpp", ".cuh"):
                yield path.relative_to(root)


def faults(root):
    root = root.resolve()
    for source in sources(root):
        if rung(source) is None:
            yield f"{source} is in no folder of the layout"
            continue
        for name in INCLUDE.findall((root / source).read_text()):
            target = resolve(root, source, name)
            if source.parts[0] in ("src", "include") and FRAMEWORK.match(name):
                yield f"{source} includes a framework: {name}"
            elif source.parts[0] == "src" and source.parts[1] != "os" and SYSTEM.match(name):
                yield f"{source} includes a system header: {name}"
            elif target and (rung(target) is None or rung(target) < rung(source)):
                yield f"{source} includes upward: {name}"


def test_the_tree_keeps_to_the_layout():
    assert list(sources(ROOT))
    assert list(faults(ROOT)) == []


@pytest.mark.parametrize(
    ("source", "line", "fault"),
    [
        ("src/core/a.cpp", '#include "heap/heap.hpp"', None),
        ("src/heap/a.cpp", '#include "heap/heap.hpp"', None),
        ("adapters/torch/a.cpp", "#include <c10/core/Allocator.h>", None),
        ("src/os/a.cpp", '#include "heap/heap.hpp"', "upward"),
        ("src/os/a.cpp", '#  include "../heap/heap.hpp"', "upward"),
        ("include/elbowroom/a.hpp", "#include <heap/heap.hpp>", "upward"),
        ("src/runtime/a.cpp", "#include <Python.h>", "framework"),
        ("src/runtime/a.cpp", '#include "ATen/ATen.h"', "framework"),
        ("src/os/a.cpp", "#include <sys/mman.h>", None),
        ("src/host/a.cpp", "#include <sys/mman.h>", "system header"),
        ("src/misc/a.cpp", "", "no folder"),
    ],
)
def test_the_check_tells_right_from_wrong(tmp_path, source, line, fault):
    for name, text in (("src/heap/heap.hpp", ""), (source, line)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = list(faults(tmp_path))
    assert [fault in message for message in found] == ([True] if fault else [])
