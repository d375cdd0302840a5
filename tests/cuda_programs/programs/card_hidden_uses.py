"""Uses of bytes that an operator's arguments do not span. Each asserts for itself.

Run them where a spilled page is unmapped, so that a use which nobody declared ends the process.
"""

import pickle

import torch
from on_gpu import is_numbered, numbered, push_out
from support import MIB


def out_argument_that_is_resized():
    source, out = numbered(8), numbered(8, 5).resize_(0)
    push_out()
    assert is_numbered(torch.add(source, 1, out=out), 1)


def shrunk_tensor_that_outgrows_its_storage():
    tensor = numbered(8).resize_(1)
    push_out()
    assert is_numbered(tensor.resize_(3 * MIB)[: 2 * MIB])


def small_out_argument_in_a_large_storage():
    whole = numbered(48)
    push_out()
    ballast = torch.from_dlpack(numbered(40))
    torch.add(ballast[: MIB // 4], 0, out=whole[:0])
    assert is_numbered(whole[: MIB // 4])


def scatter_copies_all_of_a_views_storage():
    view = numbered(16)[: MIB // 4]
    push_out()
    assert is_numbered(torch.slice_scatter(view, view[:4], 0, 0, 4))


def strided_copy_reaches_beyond_its_view():
    view = numbered(16)[:1]
    push_out()
    assert is_numbered(torch.as_strided_copy(view, (4 * MIB,), (1,)))


def empty_like_copies_a_sparse_tensors_indices():
    rows = MIB
    sparse = torch.sparse_csr_tensor(
        torch.arange(rows + 1, device="cuda"),
        torch.zeros(rows, dtype=torch.long, device="cuda"),
        torch.ones(rows, device="cuda"),
        (rows, 1),
        check_invariants=False,
    )
    push_out()
    assert torch.empty_like(sparse).crow_indices()[-1] == rows


def storage_that_grows():
    tensor = numbered(8)
    push_out()
    tensor.untyped_storage().resize_(12 * MIB)
    assert is_numbered(tensor)


def pickled_tensor_can_still_be_spilled():
    tensor = numbered(24)
    push_out()
    copy = pickle.loads(pickle.dumps(tensor))
    assert is_numbered(numbered(56))
    assert is_numbered(tensor)
    assert is_numbered(copy)
