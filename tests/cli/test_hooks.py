"""What the user is told about hooks, and about a PyTorch that is newer than any tested."""

import re

import pytest

from elbowroom._torch_build import NEWEST_TESTED

from .shell import output

MAJOR, MINOR = NEWEST_TESTED


def test_doctor_lists_the_hooks_and_passes_with_some_missing(shell):
    result = shell.elbowroom("doctor", ELBOWROOM_HIDE_HOOK="shm_open,TensorBase.numpy,data_ptr")
    shown = output(result)
    assert re.search(r"^hooks +in use: cpu_allocator, .*TensorBase.data_ptr", shown, re.M | re.S)
    assert re.findall(r"^hook +missing: (\S+), which .+, so .+", shown, re.M) == [
        "TensorBase.numpy",
        "shm_open",
    ]
    assert re.search(r"^spilling +works", shown, re.M)


def test_a_hook_is_probed_and_one_that_a_release_lacks_is_not_missed(shell):
    source = """
        import torch, elbowroom
        from elbowroom import _core
        for owner in (torch.Tensor, getattr(torch.utils.dlpack, "ReadOnlyTensorWrapper", None)):
            if "__dlpack_c_exchange_api__" in getattr(owner, "__dict__", ()):
                del owner.__dlpack_c_exchange_api__
        del torch._C._to_dlpack
        torch._C._to_dlpack_versioned = len  # It has another calling convention.
        elbowroom.enable()
        print(*(f"{name}={state}" for name, _, state, _ in _core.hooks()), sep="\\n")
        """
    shell.write("main.py", source)
    result = shell.python("main.py")
    assert "Tensor.dlpack_table=not needed" in output(result).splitlines()
    assert re.findall(r"the hook (\S+),", result.stderr) == ["_to_dlpack", "_to_dlpack_versioned"]


def test_a_run_is_recorded_without_the_hook_for_idle_calls(shell):
    source = """
        import torch
        from elbowroom import _core
        print(torch.ones(3).contiguous().sum().item())
        print(*(name for name, _, state, _ in _core.hooks() if state == "missing"))
        """
    shell.write("main.py", source)
    result = shell.run("--trace=run.trace", "main.py", ELBOWROOM_HIDE_HOOK="TensorBase.contiguous")
    assert output(result).split() == ["3.0", "TensorBase.contiguous"]
    assert "hook" not in result.stderr.replace(str(shell.folder), "")


@pytest.mark.parametrize(
    ("version", "notices"),
    [(f"{MAJOR}.{MINOR}.9", 0), (f"{MAJOR}.{MINOR + 1}.0a0+git", 1), (f"{MAJOR + 1}.0.0", 1)],
)
def test_a_pytorch_newer_than_any_tested_is_said_to_be_once(shell, version, notices):
    """`doctor` looks at PyTorch twice."""
    shell.fake_torch(version)
    shell.fake_compiler()
    assert shell.elbowroom("doctor").stderr.count(f"PyTorch {version} is newer than") == notices
