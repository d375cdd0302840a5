"""Runs the named job, which never imports PyTorch, and prints a digest and its growth in MiB."""

import hashlib
import os
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

MIB = 1 << 20


def _numbers(mib, seed):
    return np.random.default_rng(seed).random(mib * MIB // 8)


def many_arrays():
    arrays = [_numbers(16, seed) for seed in range(32)]
    for array in arrays:
        array *= 1.5
    for index, array in enumerate(arrays):
        arrays[index] = np.sqrt(array) + arrays[index - 1]
    arrays[0].sort()
    square = arrays[1][: 512 * 512].reshape(512, 512)
    return [*arrays, square @ square]


def one_array_above_the_budget():
    dirt = [_numbers(32, seed) for seed in range(12)]
    del dirt
    array = np.zeros(400 * MIB // 8)
    array[::3] += 1
    return [array]


def zeros_on_used_pages():
    for size in (40_000, MIB + 8, 5 * MIB, 40 * MIB + 24):
        np.full(size, 255, np.uint8)
        yield np.zeros(size, np.uint8)
    yield from [np.ones(32 * MIB, np.uint8) for _ in range(12)]


def resized():
    arrays = [_numbers(16, seed) for seed in range(24)]
    for size in (5 * MIB, 3 * MIB, MIB, 100, MIB):
        arrays[0].resize(size, refcheck=False)
        yield arrays[0]
    for size in range(2 * MIB, 2 * MIB + 3000):
        arrays[1].resize(size, refcheck=False)
    yield from arrays


def files_in_threads():
    with tempfile.TemporaryDirectory(dir=".") as folder, ThreadPoolExecutor(4) as pool:
        paths = [Path(folder, f"{seed}.npy") for seed in range(12)]
        arrays = list(pool.map(_numbers, [40] * 11 + [150], range(12)))
        list(pool.map(np.save, paths, arrays))
        del arrays
        return list(pool.map(np.load, paths))


def forked():
    """Each side looks only once the other has written."""
    arrays = [_numbers(16, seed) for seed in range(24)]
    for _ in range(2):
        expected = [array.sum() for array in arrays]
        go, said_go = os.pipe()
        if os.fork() == 0:
            os.read(go, 1)
            is_right = [array.sum() for array in arrays] == expected
            arrays[0].resize(3 * MIB, refcheck=False)
            arrays[1].fill(7)
            del arrays[2:]
            os._exit(0 if is_right and (arrays[0] + 0)[: 2 * MIB].sum() == expected[0] else 1)
        for array in arrays[::2]:
            array[::500] += 1
        os.write(said_go, b"!")
        assert os.wait()[1] == 0
    return arrays


def small_arrays():
    frames = [np.full(100 + index % 7 * 1000, index, np.int32) for index in range(36_000)]
    del frames[::3]
    frames += [np.zeros(index % 5000, np.int32) for index in range(12_000)]
    for frame in frames[::100]:
        frame.resize(len(frame) + 3000, refcheck=False)
    return frames


def grown_from_small():
    arrays = [np.arange(100) for _ in range(26)]
    for array in arrays:
        array.resize(2 * MIB, refcheck=False)
    return [*arrays, np.fromiter((index for index in range(100_000)), int)]


def _filled_again_and_again(fill):
    crowd, size = [_numbers(16, seed) for seed in range(24)], 24 * MIB
    buffer = np.zeros(size + 4096, np.uint8)
    buffer = buffer[-buffer.ctypes.data % 4096 :][:size]
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(b"\0" * size + b"\1" * size)
        file.flush()
        for round in range(24):
            assert fill(buffer, file.name, round % 2 * size) == size
            assert buffer.min() == buffer.max() == round % 2
            crowd[round] += 1
    return crowd


def direct_reads():
    def read(buffer, path, offset):
        with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
            return os.preadv(file.fileno(), [buffer], offset)

    return _filled_again_and_again(read)


def received():
    def receive(buffer, path, offset):
        near, far = socket.socketpair()
        with near, far, open(path, "rb") as file, ThreadPoolExecutor(1) as pool:
            pool.submit(far.sendfile, file, offset, len(buffer))
            return near.recv_into(buffer, len(buffer), socket.MSG_WAITALL)

    return _filled_again_and_again(receive)


def shuffled_and_transposed():
    table = _numbers(136, 0).reshape(-1, 4096)
    return table[np.random.default_rng(0).permutation(len(table))], table.T.copy(), table


def _kib(field):
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0])


before, digest = _kib("VmRSS:"), hashlib.sha256()
for result in globals()[sys.argv[1]]():
    digest.update(result)
assert "torch" not in sys.modules
print(digest.hexdigest(), (_kib("VmHWM:") - before) >> 10)
