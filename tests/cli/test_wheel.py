"""A wheel holds all that the main job needs, away from the checkout."""

import sys
import sysconfig
import zipfile
from pathlib import Path

from .shell import output

ROOT = Path(__file__).parents[2]


def test_a_wheel_installs_alone_and_spills(shell):
    pip = ["-m", "pip", "--quiet"]
    # The development install's build folder, so that nothing is compiled again.
    reuse = ["--no-build-isolation", "--config-settings", "build-dir=build/python"]
    output(shell.python(*pip, "wheel", "--no-index", *reuse, ROOT))
    (wheel,) = shell.folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"elbowroom/py.typed", "elbowroom/_core.pyi"} <= set(names)
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"elbowroom"}

    # With no index, a dependency on PyTorch or on anything else would fail here.
    output(shell.python("-m", "venv", "--without-pip", "env"))
    python = shell.folder / "env/bin/python"
    output(shell.python(*pip, "--python", python, "install", "--no-index", wheel))

    # Lends PyTorch. A folder named in a .pth file does not bring its own .pth files along.
    site = "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    shell.write(f"{site}/torch.pth", sysconfig.get_path("platlib"))
    source = """
        import elbowroom, torch
        tensors = [torch.full((1 << 20,), float(index)) for index in range(24)]
        assert [tensor.mean().item() for tensor in tensors] == list(range(24))
        assert elbowroom.stats()["spilled_bytes"]
        print(elbowroom.__file__)
        """
    shell.write("main.py", source)
    result = shell.python("run", "--budget=32M", "main.py", program=python.with_name("elbowroom"))
    assert Path(output(result)).is_relative_to(shell.folder)
