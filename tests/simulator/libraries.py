"""Builds the simulated GPU for this interpreter's PyTorch, without importing PyTorch."""

import fcntl
import functools
import hashlib
import importlib.util
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
CACHE = ROOT / "build/simulator"

_FLAGS = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"]
_NVIDIA_FUNCTION = re.compile(r"__cuda|cu(da|blas|dnn|fft|pti|rand|solver|sparse)?[A-Z]|nccl[A-Z]")
# The real libraries answer these without a GPU.
_HARMLESS_FUNCTION = re.compile(r"Get(Cudart)?Version$|GetProperty$|(Error|Result)String$")


class Libraries(NamedTuple):
    runtime: Path
    values: Path


def compile_flags() -> dict[Path, list[str]]:
    """The compiler's arguments for each C++ source under `torch/`."""
    # The runtime's wheel lacks the crt/ folder that its own headers include.
    crt = _package("triton") / "backends/nvidia/include"
    cudnn = _cuda_include().parents[1] / "cudnn/include"
    cuda = [*_FLAGS, f"-isystem{_cuda_include()}", f"-isystem{cudnn}", f"-idirafter{crt}"]
    torch = [*cuda, f"-isystem{_package('torch') / 'include'}"]
    return {
        source: torch if source.parent.name == "values" else cuda
        for source in sorted(FOLDER.glob("torch/**/*.cpp"))
    }


@functools.cache
def build() -> Libraries:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        driver = _driver()
        runtime = _runtime(driver, *_objects("torch"), *_objects("torch/runtime"))
        values = _values(_objects("torch/values"))
    return Libraries(runtime, values)


def _package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise RuntimeError(f"the simulated GPU needs {name}, from PyTorch's CUDA build on PyPI")
    return Path(spec.origin).parent


def _torch_version() -> str:
    return (_package("torch") / "version.py").read_text()


def _cuda_include() -> Path:
    for header in sorted(_package("torch").parent.glob("nvidia/*/include/cuda_runtime_api.h")):
        return header.parent
    raise RuntimeError("the simulated GPU needs PyTorch's CUDA build from PyPI")


def _run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _cached(name: str, key: Iterable[Path | str], make: Callable[[Path], object]) -> Path:
    """The folder that `make` filled, for these words and the contents of these files."""
    digest = hashlib.sha256()
    for part in key:
        digest.update(part.read_bytes() if isinstance(part, Path) else part.encode())
    folder = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "done").touch()
    return folder


def _driver() -> Path:
    # It needs CUDA 13's header, and then serves a PyTorch built for CUDA 12 too.
    includes = ROOT.glob(".venv/lib/*/site-packages/nvidia/cu13/include")
    include = f"-DELBOWROOM_CUDA_INCLUDE={next(includes, _cuda_include())}"

    def make(out: Path) -> None:
        work = CACHE / "driver-cmake"
        _run("cmake", "-S", FOLDER, "-B", work, "-G", "Ninja", include)
        _run("cmake", "--build", work, "--target", "simulated_driver", "--parallel", 1)
        shutil.copy(work / "libcuda.so.1", out)

    sources = [FOLDER / "CMakeLists.txt", FOLDER / "control.h", *sorted(FOLDER.glob("driver/*pp"))]
    return _cached("driver", sources, make) / "libcuda.so.1"


def _objects(folder: str) -> list[Path]:
    headers = [FOLDER / "control.h", *FOLDER.glob("torch/*.hpp"), *FOLDER.glob(f"{folder}/*.hpp")]

    def compiled(source: Path, flags: list[str]) -> Path:
        def make(out: Path) -> None:
            _run("c++", *flags, "-Werror", "-c", source, "-o", out / "object.o")

        key: list[Path | str] = [_torch_version(), *flags, source, *sorted(headers)]
        return _cached(f"objects/{source.stem}", key, make) / "object.o"

    sources = compile_flags().items()
    return [
        compiled(source, flags) for source, flags in sources if source.parent == FOLDER / folder
    ]


def _symbols(option: str, *files: Path) -> set[str]:
    lines = _run("nm", "--portability", "--print-file-name", option, *files).splitlines()
    return {line.rpartition(": ")[2].split()[0].partition("@")[0] for line in lines}


def _refusals(defined: set[str]) -> str:
    """Source for each function that PyTorch imports from NVIDIA's libraries and nothing defines."""
    imported = _symbols("-Du", *_package("torch").glob("lib/*.so"))
    missing = filter(_NVIDIA_FUNCTION.match, sorted(imported - defined))
    lines = [
        f'extern "C" void {name}() {{ sim_refuse("{name}"); }}'
        for name in missing
        if not _HARMLESS_FUNCTION.search(name)
    ]
    return "\n".join(['extern "C" void sim_refuse(const char*);', *lines, ""])


def _runtime(*parts: Path) -> Path:
    key: list[Path | str] = [_torch_version(), Path(__file__), *parts]
    return _cached("runtime", key, lambda out: _link_runtime(out, *parts)) / "libcuda.so.1"


def _link_runtime(out: Path, driver: Path, nvml: Path, *objects: Path) -> None:
    """The runtime takes the driver's name and depends on it, so `dlsym` finds the calls of both."""

    def link(name: str, *inputs: object) -> Path:
        _run("c++", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", out / name, *inputs)
        return out / name

    defined = _symbols("--defined-only", driver, *objects)
    (out / "refusals.cpp").write_text(_refusals(defined))
    # Linking to the driver itself would record its own name, so an empty library holds its place.
    renamed_driver = link("libsimulated_driver.so", "-x", "c++", "/dev/null")
    needed = ["-Wl,--no-as-needed,-rpath,$ORIGIN", renamed_driver, link("libnvidia-ml.so.1", nvml)]
    link("libcuda.so.1", *objects, out / "refusals.cpp", *needed)
    shutil.copy(driver, renamed_driver)


def _values(objects: list[Path]) -> Path:
    name = "libsimulated_values.so"
    needed = [f"-L{_package('torch') / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]

    def make(out: Path) -> None:
        _run("c++", "-shared", "-o", out / name, *objects, *needed)

    return _cached("values", [*objects, *needed], make) / name
