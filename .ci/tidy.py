"""Runs clang-tidy on every C++ source file, each with the flags that really build it."""

import json
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from tests.simulator.libraries import compile_flags

from elbowroom._adapter_build import FLAGS
from elbowroom._torch_build import TorchBuild

ROOT = Path(__file__).resolve().parents[1]
JOBS = 2  # A file that includes PyTorch's dispatcher takes about a gigabyte.


def built_files(build: Path) -> Iterator[tuple[Path, list[str]]]:
    """A unity file stands for those that it includes: the analyzer follows only a main file."""
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if not word.startswith("-f")]
        source = Path(entry["file"])
        is_unity = source.parent.name == "Unity"
        for name in re.findall('#include "(.*)"', source.read_text()) if is_unity else [source]:
            yield Path(name).resolve(), [*flags, "-Wno-unknown-warning-option"]


def arguments_by_file() -> dict[Path, list[str]]:
    includes = [f"-I{ROOT / folder}" for folder in ("adapters/torch", "include")]
    adapter = ["--", *FLAGS, *includes, *TorchBuild.of(torch).compile_flags(cuda=True)]
    extension = [*adapter, f"-isystem{sysconfig.get_path('include')}", "-DTORCH_EXTENSION_NAME=it"]
    files = dict.fromkeys(sorted(ROOT.glob("adapters/torch/**/*.cpp")), adapter)
    r_include = subprocess.check_output(["Rscript", "-e", 'cat(R.home("include"))'], text=True)
    for_r = [*adapter, f"-I{ROOT / 'src'}", f"-isystem{r_include}"]
    files |= dict.fromkeys(sorted(ROOT.glob("adapters/r/native/*.cpp")), for_r)
    files |= dict.fromkeys(sorted(ROOT.glob("examples/native/*/*.cpp")), adapter)
    files |= {source: ["--", *includes] for source in ROOT.glob("examples/native/*/*.c")}
    files |= {source: ["--", *flags] for source, flags in compile_flags().items()}
    files |= dict.fromkeys(sorted(ROOT.glob("tests/extensions/programs/*.cpp")), extension)
    for build in (ROOT / "build/core", ROOT / "build/python"):
        for source, flags in built_files(build):
            if source.is_relative_to(ROOT) and not source.is_relative_to(ROOT / ".venv"):
                files.setdefault(source, ["--", *flags])
    return files


def is_clean(source: Path, arguments: list[str]) -> bool:
    options = ["--quiet", "--warnings-as-errors=*"]
    if source.is_relative_to(ROOT / "tests"):
        # Following the paths through GoogleTest's macros triples a file's time.
        options.append("--checks=-clang-analyzer-*")
    command = [str(Path(sys.executable).with_name("clang-tidy")), *options, str(source), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    files = arguments_by_file()
    with ThreadPoolExecutor(JOBS) as pool:
        clean = sum(pool.map(is_clean, files, files.values()))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
