"""Prints what the figures were measured on."""

import json
import os
import platform
import shutil
import subprocess

import torch


def first_line(*command: str) -> str | None:
    if not shutil.which(command[0]):
        return None
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout.partition("\n")[0] or None


free, total = torch.cuda.mem_get_info(0)
facts = {
    "gpu": torch.cuda.get_device_name(0),
    "gpus": torch.cuda.device_count(),
    "total_mib": total >> 20,
    "free_mib": free >> 20,
    "driver": first_line("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"),
    "torch": torch.__version__,
    "cuda": torch.version.cuda,
    "python": platform.python_version(),
    "compiler": first_line(*(os.environ.get("CXX") or "c++").split(), "--version"),
    "kernel": platform.release(),
    "cores": len(os.sched_getaffinity(0)),
    "commit": first_line("git", "-C", os.path.dirname(__file__), "describe", "--always", "--dirty"),
    "variables": {name: value for name, value in os.environ.items() if "ELBOWROOM_" in name},
}
print("facts:", json.dumps(facts))
