"""Reads address zero once evictions have put elbowroom's SIGSEGV handler in place."""

import ctypes
import faulthandler
import resource
import sys

import torch

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
tensors = [torch.ones(1 << 20) for _ in range(24)]
if "--faulthandler" in sys.argv:
    # Between evictions, so that each handler has been installed over the other.
    faulthandler.enable()
tensors += [torch.ones(1 << 20) for _ in range(24)]
print("spilled", flush=True)
ctypes.string_at(0)
