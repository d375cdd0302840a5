"""The kernel fills or reads a tensor while another thread's operators evict all that can go."""

import contextlib
import ctypes
import mmap
import os
import platform
import runpy
import socket
import struct
import threading
import time

import numpy as np
import torch
from support import FOLDER, MIB, digest, noise, note, stats

SIZE = 12 * MIB


@contextlib.contextmanager
def _crowd(tensor=None):
    """Its sums bring `tensor` back, so that there is something to evict each time."""
    stop = threading.Event()

    def work():
        while True:
            if tensor is not None:
                tensor.view(torch.int32).max()
            for each in [torch.empty(12 * MIB, dtype=torch.uint8) for _ in range(6)]:
                each.fill_(1)
            if stop.is_set():
                return

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _aligned(size=SIZE):
    """Computed, so that it could be dropped."""
    tensor = torch.ones(size + mmap.PAGESIZE, dtype=torch.uint8) + 1
    return tensor[-torch._C._data_address(tensor) % mmap.PAGESIZE :][:size]


@contextlib.contextmanager
def _shards(size=SIZE):
    path = FOLDER / "shards"
    path.write_bytes(b"".join(bytes([shard]) * size for shard in range(3)))
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    yield descriptor
    os.close(descriptor)


def _read_directly(tensor, alias):
    seen = []
    with _shards(len(tensor)) as descriptor, _crowd(tensor):
        for shard in [0, 1, 2] * 10:
            count = os.preadv(descriptor, [alias], shard * len(tensor))
            seen.append((count, int(alias.min()), int(alias.max())))
    return seen, tensor


def _at_its_address(tensor):
    return np.ctypeslib.as_array((ctypes.c_uint8 * len(tensor)).from_address(tensor.data_ptr()))


def direct_reads_through_numpy():
    tensor = _aligned()
    return _read_directly(tensor, tensor.numpy())


def direct_reads_through_dlpack():
    tensor = _aligned()
    return _read_directly(tensor, np.from_dlpack(tensor))


def direct_reads_into_a_small_tensor():
    tensor = _aligned(8192)
    return _read_directly(tensor, _at_its_address(tensor))


def direct_reads_into_an_array_under_a_tensor():
    array = np.zeros(SIZE + mmap.PAGESIZE, np.uint8)
    array = array[-array.ctypes.data % mmap.PAGESIZE :][:SIZE]
    return _read_directly(torch.from_numpy(array), array)


def direct_reads_into_mapped_weights():
    """The address leaves before any operator has seen the tensor."""
    path = FOLDER / "weights"
    path.write_bytes(bytes(SIZE))
    tensor = torch.from_file(str(path), shared=False, size=SIZE, dtype=torch.uint8)
    return _read_directly(tensor, tensor.numpy())


def a_script_in_a_folder_named_as_a_package():
    script = FOLDER / "safetensors/torch/serialization.py"
    script.parent.mkdir(parents=True)
    script.write_text("address = tensor.data_ptr()")
    tensor = _aligned()
    address = runpy.run_path(str(script), {"tensor": tensor})["address"]
    return _read_directly(
        tensor, np.ctypeslib.as_array((ctypes.c_uint8 * SIZE).from_address(address))
    )


def a_receive_that_stalls():
    tensor = _aligned()
    alias = tensor.numpy()
    near, far = socket.socketpair()

    def send():
        for part in range(6):
            far.sendall(bytes([part]) * (SIZE // 6))
            time.sleep(0.1)

    sender = threading.Thread(target=send, daemon=True)
    with near, far, _crowd(tensor):
        sender.start()
        count = near.recv_into(alias, SIZE, socket.MSG_WAITALL)
    return count, tensor


def reads_that_go_on_after_their_call():
    """Linux's AIO, with operators on the same thread meanwhile."""
    setup, destroy, submit, wait = {"x86_64": (206, 207, 209, 208), "aarch64": (0, 1, 2, 4)}[
        platform.machine()
    ]

    def call(*arguments):
        return ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments))

    tensor, context, seen = _aligned(), ctypes.c_long(), []
    assert call(setup, 1, ctypes.addressof(context)) == 0
    with _shards() as descriptor:
        for shard in [0, 1, 2] * 3:
            tensor.view(torch.int32).max()
            fields = struct.pack("20xIQQq16x", descriptor, tensor.data_ptr(), SIZE, shard * SIZE)
            request, event = ctypes.create_string_buffer(fields), (ctypes.c_long * 4)()
            requests = ctypes.pointer(request)
            assert call(submit, context.value, 1, ctypes.addressof(requests)) == 1
            torch.ones(54 * MIB, dtype=torch.uint8)
            assert call(wait, context.value, 1, 1, ctypes.addressof(event), 0) == 1
            seen.append((event[2], tensor.min(), tensor.max()))
    call(destroy, context.value)
    return seen, [noise(12) for _ in range(6)]


def checkpoints_loaded_on_a_thread():
    state, seen = [torch.rand(size) for size in (3000, 70_000, 3 * MIB) * 2], []
    path = FOLDER / "checkpoint"
    for is_zipped in (True, False):
        torch.save(state, path, _use_new_zipfile_serialization=is_zipped)
        with _crowd():
            seen += [digest(torch.load(path, weights_only=is_zipped)) for _ in range(6)]
    return seen


def many_addresses_leave():
    """Far more than could be locked in place."""
    tensors = [noise(4) for _ in range(40)]
    for tensor in tensors:
        _at_its_address(tensor.view(torch.uint8))[::4096] = 0
    before = stats()["spill_file_bytes"]
    numbers = [(tensor[:3] * 2).numpy() for tensor in tensors * 25]
    note(file_growth=stats()["spill_file_bytes"] - before)
    return [tensor.mul_(2) for tensor in tensors], numbers, noise(54)
