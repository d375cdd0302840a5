"""Children see memory as it was at the fork, whatever the parent spills or changes afterwards."""

import multiprocessing
import os
import traceback

import torch
from support import digest, noise, note, push_out, stats, train_wide_net, wide_net
from torch.utils.data import DataLoader, Dataset, TensorDataset


class GatedRows(Dataset):
    """Workers read nothing until the parent opens the gate."""

    def __init__(self, rows):
        self.rows = rows
        self.gate = multiprocessing.get_context("fork").Event()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        assert self.gate.wait(120)
        return self.rows[index] * 2


def _loader(dataset, **options):
    return DataLoader(dataset, num_workers=2, multiprocessing_context="fork", **options)


def _reuse_spill_space():
    """Writes other bytes wherever the file has room, as it would over an extent freed too soon."""
    filler = [torch.full((1 << 20,), -1.0) for _ in range(16)]
    push_out()
    del filler


def _in_child(function):
    """Returns a call that lets the child run `function` and gives back the digest of its result."""
    (go_read, go_write), (answer_read, answer_write) = os.pipe(), os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.close(go_write)
            # OpenMP's threads do not survive a fork.
            torch.set_num_threads(1)
            os.read(go_read, 1)
            os.write(answer_write, digest(function()).encode())
            os._exit(0)
        except BaseException:  # The child must never return into the runner.
            traceback.print_exc()
            os._exit(1)
    os.close(go_read)
    os.close(answer_write)

    def finish():
        os.write(go_write, b"!")
        os.close(go_write)
        with os.fdopen(answer_read) as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status == 0, f"the child ended with status {status}"
        return answer

    return finish


def training_with_workers():
    net = wide_net(20)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    loader = _loader(TensorDataset(torch.randn(256, 1024)), batch_size=128, shuffle=True)
    for _epoch in range(2):
        for (batch,) in loader:
            optimizer.zero_grad()
            net(batch).square().mean().backward()
            optimizer.step()
    return net.state_dict()


def dataset_spilled_then_changed():
    dataset = GatedRows(noise(20).view(80, -1))
    expected = digest(list((dataset.rows * 2).split(8)))
    push_out()
    note(on_disk_at_fork=stats()["on_disk_bytes"])
    batches = iter(_loader(dataset, batch_size=8))
    dataset.rows.neg_()
    push_out()
    _reuse_spill_space()
    dataset.gate.set()
    seen = digest(list(batches))
    note(child_saw_the_fork=seen == expected)
    return seen, dataset.rows


def parent_and_child_keep_their_own_bytes():
    """Large and small tensors, spilled and resident, changed or freed on both sides."""
    tensors = [noise(6) for _ in range(8)] + [torch.rand(1000) for _ in range(200)]
    push_out()
    tensors.append(noise(6))
    expected = digest([tensor + 1 for tensor in tensors])
    note(on_disk_at_fork=stats()["on_disk_bytes"])

    finish = _in_child(lambda: [tensor.add_(1) for tensor in tensors])
    del tensors[::2]
    torch._foreach_mul_(tensors, 3)
    push_out()
    _reuse_spill_space()
    seen = finish()
    note(child_saw_the_fork=seen == expected)
    return seen, tensors


def child_that_frees_and_allocates():
    """Nothing that the child does with its copy of the heap may reach the parent's spill file."""
    tensors = [noise(6) for _ in range(8)]
    push_out()

    def replace_all():
        tensors.clear()
        return [torch.full((1 << 20,), float(index)) for index in range(32)]

    return _in_child(replace_all)(), tensors


def forks_during_training():
    """Each fork comes straight after a step, while write-out and read-ahead may be in flight."""
    net = wide_net(20)
    seen = []
    for _ in range(3):
        train_wide_net(net, steps=1)
        seen.append(_in_child(net.state_dict)())
    return seen
